"""Matrix products."""

import re
from collections import Counter
from typing import TypeAlias

from armconv.errors import ShapeError
from armconv.graph import Tensor
from armconv.graph.shapes import broadcast, differ
from armconv.layers import Builder, Dense
from armconv.layers.checks import require_rank
from armconv.parsers.onnx.convolution import bias_or_zeros
from armconv.parsers.onnx.operands import arange
from armconv.parsers.onnx.registry import onnx_op
from armconv.parsers.onnx.tensors import FLOAT64

Term: TypeAlias = tuple[Tensor, list[str]]
"""An operand of Einsum, with a label for each axis."""


@onnx_op("MatMul")
def import_matmul(g: Builder, a: Tensor, b: Tensor) -> Tensor:
    if b.data is None or b.rank != 2 or b.dtype.kind != "f":
        return g.matmul(a, b)
    weights = g.transpose(b, (1, 0))
    return g.add(Dense(), a, weights, bias_or_zeros(g, None, weights))


@onnx_op("Gemm", since=7)
def import_gemm(
    g: Builder,
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: bool = False,
    transB: bool = False,
) -> Tensor:
    require_rank(b, 2, "B")
    a = g.move_axis(a, -1, -2) if transA and a.rank > 1 else a
    weights = b if transB else g.transpose(b, (1, 0))
    c = _scaled(g, c, beta) if c and beta else None
    is_bias = c is not None and alpha == 1 and c.type.is_static and c.type.dims == weights.shape[:1]
    if b.data is None:
        y, is_bias = g.matmul(a, g.transpose(b, (1, 0)) if transB else b), False
    else:
        y = g.add(Dense(), a, weights, bias_or_zeros(g, c if is_bias else None, weights))
    y = _scaled(g, y, alpha)
    return g.binary("add", y, c) if c and not is_bias else y


def _scaled(g: Builder, x: Tensor, factor: float) -> Tensor:
    if factor == 1:
        return x
    return g.cast(g.binary("mul", x if x.dtype.kind == "f" else g.cast(x, FLOAT64), factor), x.dtype)


@onnx_op("Einsum")
def import_einsum(g: Builder, first: Tensor, *rest: Tensor, equation: str) -> Tensor:
    operands = [first, *rest]
    left, arrow, right = equation.replace(" ", "").partition("->")
    if len(texts := left.split(",")) != len(operands):
        raise ShapeError(f"equation {equation!r} does not have {len(operands)} operands")
    terms = [(x, _labels(text, x.rank)) for x, text in zip(operands, texts, strict=True)]
    counts = Counter(label for _, labels in terms for label in labels)
    spread = sum(label.isdigit() for label in counts)
    if not arrow:
        right = "..." + "".join(sorted(label for label, count in counts.items() if count == 1 and label.isalpha()))
    wanted = _labels(right, len(right.replace("...", "")) + spread * ("..." in right))
    if len(set(wanted)) < len(wanted) or not set(wanted) <= set(counts):
        raise ShapeError(f"the output of equation {equation!r} repeats or invents a label")
    result, *pending = (_diagonals(g, term) for term in terms)
    while pending:
        other = pending.pop(0)
        result = _contract(g, result, other, {*wanted, *(label for _, labels in pending for label in labels)})
    y, labels = _sum_out(g, result, set(wanted))
    return g.transpose(y, [labels.index(label) for label in wanted])


def _labels(text: str, rank: int) -> list[str]:
    """The axes of an ellipsis are numbered from the right, as they broadcast."""
    before, ellipsis, after = text.partition("...")
    spread = rank - len(before) - len(after)
    if not re.fullmatch("[A-Za-z]*", before + after) or spread < 0 or (spread and not ellipsis):
        raise ShapeError(f"term {text!r} does not describe {rank} axes")
    return [*before, *map(str, range(spread, 0, -1)), *after]


def _diagonals(g: Builder, term: Term) -> Term:
    """The term without repeated labels."""
    x, labels = term
    while repeated := [label for label, count in Counter(labels).items() if count > 1]:
        pair = [axis for axis, label in enumerate(labels) if label == repeated[0]][:2]
        others, size = [axis for axis in range(x.rank) if axis not in pair], g.dim(x, pair[0])
        if differ(x.shape[pair[0]], x.shape[pair[1]]):
            raise ShapeError(f"the axes labelled {repeated[0]!r} in {x.type} differ in size")
        cells = g.flatten(g.transpose(x, others + pair), len(others))
        x = g.gather(cells, g.binary("mul", arange(g, size), g.size_op("add", size, 1)), -1)
        labels = [*(labels[axis] for axis in others), repeated[0]]
    return x, labels


def _sum_out(g: Builder, term: Term, kept: set[str]) -> Term:
    x, labels = term
    axes = [axis for axis, label in enumerate(labels) if label not in kept]
    return g.reduce("sum", x, axes, keep=False), [label for label in labels if label in kept]


def _contract(g: Builder, left: Term, right: Term, kept: set[str]) -> Term:
    """The product of two terms, as a batched matrix product that sums over the labels not `kept`."""
    (a, in_a), (b, in_b) = _sum_out(g, left, kept | set(right[1])), _sum_out(g, right, kept | set(left[1]))
    batch = [label for label in in_a if label in in_b and label in kept]
    summed = [label for label in in_a if label not in kept]
    rows, columns = [label for label in in_a if label not in in_b], [label for label in in_b if label not in in_a]
    a = g.transpose(a, [in_a.index(label) for label in batch + rows + summed])
    b = g.transpose(b, [in_b.index(label) for label in batch + summed + columns])
    start, inner = len(batch), len(batch) + len(rows)
    sizes = [*g.dims(a)[start:inner], *g.dims(b)[start + len(summed) :]]
    if (depths := a.shape[inner:]) != (other := b.shape[start : start + len(summed)]):
        common = [size if isinstance(size, int) else 1 for size in broadcast(depths, other)]
        a, b = g.expand(a, common), g.expand(b, [*common, *[1] * len(columns)])
    a = g.flatten(g.flatten(a, inner), start, inner)
    b = g.flatten(g.flatten(b, start + len(summed)), start, start + len(summed))
    y = g.matmul(a, b)
    return g.reshape(y, [*g.dims(y)[:start], *sizes]), batch + rows + columns
