"""The words and tables that every kind of report shares. A title that starts with > heads a column of numbers."""

from collections import Counter
from collections.abc import Sequence
from typing import TypeAlias

from armconv.validate import TensorCheck, Validation

Table: TypeAlias = tuple[Sequence[str], Sequence[Sequence[str]]]

_LISTED_SAMPLES = 2


def verdict(result: Validation) -> str:
    return "ERROR" if result.error else "PASS" if result.passed else "FAIL"


def tally(results: Sequence[Validation]) -> str:
    counts = Counter(map(verdict, results))
    parts = [f"{counts['PASS']} of {len(results)} model{'' if len(results) == 1 else 's'} passed"]
    parts += [
        f"{counts[key]} {text}" for key, text in (("FAIL", "failed"), ("ERROR", "could not be checked")) if counts[key]
    ]
    return ", ".join(parts)


def problems(result: Validation) -> Sequence[str]:
    return result.error.split("\n  ") if result.error else result.problems


def remarks(result: Validation) -> list[str]:
    """What a reader should know even of a model that passed."""
    drifts = [
        f"output {check.name!r} is off by {number(check.error)} of its largest value: every layer agrees, and "
        "rounding differently moves it as far; --atol sets a limit of your own"
        for check in result.outputs
        if check.drifted
    ]
    names = ", ".join(map(repr, result.fallbacks))
    fallbacks = names and f"{len(result.fallbacks)} layer(s) ran on NumPy: {names}"
    return [*filter(None, [result.caveat, fallbacks]), *drifts, *result.notes]


def number(value: float | None, form: str = ".2g") -> str:
    return "-" if value is None else format(value, form)


def coverage(result: Validation) -> str:
    if not result.layers:
        return "no layer was compared"
    worst = max(result.layers, key=lambda check: check.severity)
    return (
        f"{len(result.layers)} of {result.tensors} source tensors, {result.tensors_on_backend} on the backend itself; "
        f"largest error {number(worst.error)}" + (f", in {worst.name!r}" if worst.error != 0 else "")
    )


def fact_rows(result: Validation) -> list[tuple[str, str]]:
    count = len(result.samples)
    samples = "; ".join(result.samples) if count <= _LISTED_SAMPLES else f"{count} samples"
    return [
        ("Reference", result.reference),
        ("Backend", result.backend),
        ("Inputs", samples),
        ("Compared", coverage(result)),
    ]


def overview_table(results: Sequence[Validation]) -> Table:
    def row(result: Validation) -> list[str]:
        error = max((check.error for check in result.outputs if check.error is not None), default=None)
        tensors = "-" if result.error else f"{len(result.layers)}/{result.tensors}"
        unchecked = " (parser not checked)" if result.caveat else ""
        return [verdict(result), result.name, number(error), tensors, (result.reference or "-") + unchecked]

    return ("Result", "Model", ">Output error", ">Tensors", "Reference"), list(map(row, results))


def output_table(result: Validation) -> Table:
    def row(check: TensorCheck) -> list[str]:
        errors = number(check.max_absolute_error), number(check.max_relative_error)
        likeness = number(check.cosine, ".6f"), number(check.steps, "d"), number(check.top_k, ".0%")
        return ["FAIL" if check.problem else "PASS", check.name, check.type, *errors, *likeness]

    header = "Result", "Output", "Type", ">Abs. error", ">Rel. error", ">Cosine", ">Steps", ">Top-k"
    return header, list(map(row, result.outputs))


def layer_table(result: Validation) -> Table:
    rows = [
        [
            "FAIL" if c.problem else "PASS",
            c.layer,
            c.name,
            c.type,
            number(c.error),
            number(c.allowed),
            number(c.steps, "d"),
        ]
        for c in result.layers
    ]
    return ("Result", "Layer", "Tensor", "Type", ">Error", ">Allowed", ">Steps"), rows


def budget_table(result: Validation) -> Table:
    rows = [
        [
            "PASS" if b.passed else "FAIL",
            b.name.replace("_", " "),
            number(b.measured, ",.10g"),
            number(b.limit, ",.10g"),
        ]
        for b in result.budgets
    ]
    return ("Result", "Budget", ">Measured", ">Limit"), rows
