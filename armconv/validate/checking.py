"""Compare a network with the reference's tensors for one sample: layer by layer, and from end to end."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from armconv.compare import DEFAULT_SHARE, Comparison, Tolerance, compare, real_values
from armconv.graph import Array, Graph, Origin, Tensor, TensorType
from armconv.layers import Quantize
from armconv.validate.job import Job
from armconv.validate.results import TensorCheck
from armconv.validate.stepping import Stepper
from armconv.validate.tolerances import TIE_SHARE, Allowance, float_allowance, integer_allowance, is_rounded, largest

_JITTERED_RUNS = 4
_DRIFT_MARGIN = 4


def source_tensors(graph: Graph) -> dict[str, Tensor]:
    """The source model's tensors that a run computes, in order. One may be in another layout here."""
    tensors: dict[str, Tensor] = {}
    for y in (y for node in graph.nodes() for y in node.outputs):
        for origin in y.origins:
            if origin.name not in graph.inputs:
                tensors.setdefault(origin.name, y)
    return tensors | {name: y for name, y in graph.outputs.items() if name not in tensors}


def source_type(name: str, tensor: Tensor) -> TensorType:
    orders = [origin.permutation for origin in tensor.origins if origin.name == name and origin.permutation]
    return tensor.type.with_shape(tensor.shape[axis] for axis in orders[0]) if orders else tensor.type


@dataclass
class Checker:
    """`parsed` is the source's graph for this sample, and `expected` what the reference made of it, by name."""

    job: Job
    parsed: Graph
    inputs: Mapping[str, Array]
    expected: Mapping[str, Array]

    def __post_init__(self) -> None:
        self.tensors = source_tensors(self.parsed)
        self._operands = dict(self._largest_operands())

    def _largest_operands(self) -> Iterator[tuple[str, float]]:
        sizes = {self.parsed.inputs[name]: largest(x) for name, x in self.inputs.items()}
        for node in self.parsed.nodes():
            operand = max((sizes.get(x, 0) for x in node.inputs if x.dtype.kind == "f"), default=0)
            for y in node.outputs:
                known = [origin.name for origin in y.origins if origin.name in self.expected]
                sizes[y] = largest(self.expected[known[0]]) if known else operand
                yield from ((name, operand) for name in known if self.tensors.get(name) is y)

    def layers(self, stepper: Stepper) -> list[TensorCheck]:
        """Each tensor is compared, then replaced by the reference's, so that no error reaches the next layer."""
        checks: dict[str, TensorCheck] = {}

        def visit(tensor: Tensor, value: Array) -> None:
            views = [(o.name, _as_source(value, o)) for o in tensor.origins if o.name in self.expected]
            for name, view in views:
                if name not in checks:
                    checks[name] = self._layer(name, tensor, view)
            for name, view in views:
                if view.shape == self.expected[name].shape:
                    view[...] = _like(self.expected[name], tensor)

        outputs = stepper.run(visit)
        for name, value in outputs.items():
            if name not in checks:
                checks[name] = self._layer(name, stepper.graph.outputs[name], value)
        return list(checks.values())

    def _layer(self, name: str, tensor: Tensor, got: Array) -> TensorCheck:
        """A tolerance of the user's can only widen a layer's. NaN may be on its way to being masked."""
        allowed = self._allowance(name, tensor, equal_nan=True)
        check = self._check(name, tensor, got, allowed)
        if check.problem and (tolerance := self.job.tolerance):
            widened = self._check(name, tensor, got, Allowance(replace(tolerance, equal_nan=True)))
            return check if widened.problem else widened
        return check

    def outputs(self, got: Mapping[str, Array], graph: Graph, stepper: Stepper | None) -> list[TensorCheck]:
        """With a `stepper` whose layers all passed, outputs may drift as far as rounding is seen to take them."""
        checks, spreads = [], None
        for name, value in got.items():
            tensor, tolerance = graph.outputs[name], self.job.tolerance
            allowed = Allowance(tolerance) if tolerance else self._allowance(name, tensor, self.job.equal_nan)
            check = self._check(name, tensor, value, allowed)
            if check.problem and stepper and not tolerance:
                spreads = spreads or self._spreads(stepper)
                wider = Allowance(Tolerance(_DRIFT_MARGIN * spreads[name], 0, self.job.equal_nan))
                if not (drifted := self._check(name, tensor, value, wider)).problem:
                    check = replace(drifted, drifted=True)
            checks.append(_with_likeness(check, tensor, value, self.expected[name], self.job.top))
        return checks

    def _spreads(self, stepper: Stepper) -> dict[str, float]:
        """How far apart each output gets between runs in which every layer rounds a little differently."""
        rng = np.random.default_rng(0)

        def jitter(tensor: Tensor, value: Array) -> None:
            known = [self.expected[origin.name] for origin in tensor.origins if origin.name in self.expected]
            if known and value.dtype.kind == known[0].dtype.kind == "f":
                share = max(DEFAULT_SHARE / 10, self._epsilon(known[0]) / 2)
                value *= 1 + share * rng.standard_normal(value.shape, np.float32)
            elif known and is_rounded(tensor):
                steps = rng.choice([-1, 0, 1], value.shape, p=[TIE_SHARE / 2, 1 - TIE_SHARE, TIE_SHARE / 2])
                value[...] = np.clip(value + steps, value.min(), value.max()) if value.size else value

        with np.errstate(all="ignore"):
            runs = [stepper.run(jitter) for _ in range(_JITTERED_RUNS)]
        return {
            name: max(compare(a[name], b[name], Tolerance()).max_absolute_error or 0 for a, b in combinations(runs, 2))
            for name in runs[0]
        }

    def _allowance(self, name: str, tensor: Tensor, equal_nan: bool) -> Allowance:
        expected = self.expected[name]
        if expected.dtype.kind != "f":
            return integer_allowance(tensor, expected)
        return float_allowance(expected, self._epsilon(expected), self._operands.get(name, 0), equal_nan)

    def _epsilon(self, expected: Array) -> float:
        return float(np.finfo(np.float16 if self.job.fp16 else expected.dtype).eps)

    def _check(self, name: str, tensor: Tensor, got: Array, allowed: Allowance) -> TensorCheck:
        expected, source = self.expected[name], self.tensors[name]
        if expected.dtype.kind == "f":
            got = real_values(got, tensor.quant)
        comparison = allowed.compare(got, expected)
        size = largest(expected) or 1
        error = comparison.max_absolute_error
        return TensorCheck(
            name,
            source.producer.name if source.producer else name,
            f"{expected.dtype}{list(expected.shape)}",
            _problem(comparison, got, expected),
            None if error is None else error / size,
            (allowed.tolerance.atol or 0) / size + allowed.tolerance.rtol,
            error,
            comparison.max_relative_error,
            steps=None if error is None or expected.dtype.kind == "f" else int(error),
        )


def _problem(comparison: Comparison, got: Array, expected: Array) -> str:
    if comparison.problem and np.isnan(expected).any() and np.array_equal(np.isnan(got), np.isnan(expected)):
        return f"{comparison.problem}; the reference has NaN too, so give inputs that suit the model, or --equal-nan"
    return comparison.problem


def _as_source(value: Array, origin: Origin) -> Array:
    return value.transpose(origin.permutation) if origin.permutation else value


def _like(expected: Array, tensor: Tensor) -> Array:
    """The network may be a quantised form of a float source."""
    if tensor.quant and expected.dtype.kind == "f":
        return Quantize(tensor.dtype, tensor.quant).evaluate(expected.astype(np.float32))
    return expected


def _with_likeness(check: TensorCheck, tensor: Tensor, got: Array, expected: Array, top: int) -> TensorCheck:
    """Adds the cosine similarity, and for rows of scores the agreement on their `top` best."""
    if got.shape != expected.shape or not got.size:
        return check
    a = real_values(got, tensor.quant).astype(np.float64)
    b = real_values(expected, None if expected.dtype.kind == "f" else tensor.quant).astype(np.float64)
    if not (np.isfinite(a).all() and np.isfinite(b).all()):
        return check
    norms = float(np.linalg.norm(a) * np.linalg.norm(b))
    check = replace(check, cosine=float(np.vdot(a, b)) / norms if norms else float(np.array_equal(a, b)))
    a, b = np.atleast_2d(a.squeeze(), b.squeeze())
    if a.ndim > 2 or a.shape[1] < 2 or not (got.dtype.kind == "f" or tensor.quant):
        return check
    count = min(top, a.shape[1] // 2)
    ours, theirs = (np.argsort(-scores, kind="stable")[:, :count] for scores in (a, b))
    return replace(check, top_k=float((theirs[:, :, None] == ours[:, None, :]).any(axis=2).mean()))
