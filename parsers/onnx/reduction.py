"""Reductions, running totals and ranking."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from armconv.errors import UnsupportedError
from armconv.graph import Tensor
from armconv.graph.shapes import normalize_axis
from armconv.layers import Builder, CumSum, NonMaxSuppression, TopK
from armconv.parsers.onnx.operands import constant_int, constant_ints
from armconv.parsers.onnx.registry import onnx_op
from armconv.parsers.onnx.tensors import FLOAT64

Reduction: TypeAlias = Callable[[Builder, Tensor, Sequence[int]], Tensor]


def _in_floats(reduction: Reduction) -> Reduction:
    """Lets a reduction that needs real numbers take integers too."""
    return lambda g, x, axes: g.cast(reduction(g, x if x.dtype.kind == "f" else g.cast(x, FLOAT64), axes), x.dtype)


def _sum_of_squares(g: Builder, x: Tensor, axes: Sequence[int]) -> Tensor:
    return g.reduce("sum", g.binary("mul", x, x), axes)


def _log_sum_exp(g: Builder, x: Tensor, axes: Sequence[int]) -> Tensor:
    largest = g.reduce("max", x, axes)
    shift = g.select(g.binary("less", g.unary("abs", largest), math.inf), largest, 0)
    total = g.reduce("sum", g.unary("exp", g.binary("sub", x, shift)), axes)
    return g.binary("add", g.unary("log", total), shift)


_REDUCTIONS: dict[str, Reduction] = {
    "ReduceL1": lambda g, x, axes: g.reduce("sum", g.unary("abs", x), axes),
    "ReduceL2": _in_floats(lambda g, x, axes: g.unary("sqrt", _sum_of_squares(g, x, axes))),
    "ReduceLogSum": _in_floats(lambda g, x, axes: g.unary("log", g.reduce("sum", x, axes))),
    "ReduceLogSumExp": _in_floats(_log_sum_exp),
    "ReduceMax": lambda g, x, axes: g.reduce("max", x, axes),
    "ReduceMean": lambda g, x, axes: g.reduce("mean", x, axes),
    "ReduceMin": lambda g, x, axes: g.reduce("min", x, axes),
    "ReduceProd": lambda g, x, axes: g.reduce("prod", x, axes),
    "ReduceSum": lambda g, x, axes: g.reduce("sum", x, axes),
    "ReduceSumSquare": _sum_of_squares,
}


def _register_reduction(name: str, reduction: Reduction) -> None:
    @onnx_op(name)
    def import_reduction(
        g: Builder, x: Tensor, axes: Tensor | None = None, *, keepdims: bool = True, noop_with_empty_axes: bool = False
    ) -> Tensor:
        along = constant_ints(axes, "axes") if axes and axes.type.size != 0 else []
        along = along if along or noop_with_empty_axes else list(range(x.rank))
        y = reduction(g, x, along)
        return y if keepdims else g.squeeze(y, along)


def _register_arg_extreme(name: str, *, largest: bool) -> None:
    @onnx_op(name)
    def import_arg_extreme(
        g: Builder, x: Tensor, *, axis: int = 0, keepdims: bool = True, select_last_index: bool = False
    ) -> Tensor:
        _, indices = g.add_many(TopK(axis, largest, select_last_index), x, g.vector([1]))
        return indices if keepdims else g.squeeze(indices, [axis])


def _register_running(name: str, accumulate: Callable[[Builder, Tensor, int], Tensor], neutral: int) -> None:
    @onnx_op(name)
    def import_running(
        g: Builder, x: Tensor, axis: Tensor, *, exclusive: bool = False, reverse: bool = False
    ) -> Tensor:
        along = normalize_axis(constant_int(axis, "axis"), x.rank)
        x = g.flip(x, along) if reverse else x
        y = accumulate(g, _delayed(g, x, along, 1, neutral) if exclusive else x, along)
        return g.flip(y, along) if reverse else y


def _delayed(g: Builder, x: Tensor, axis: int, distance: int, fill: int) -> Tensor:
    padded = g.pad(x, [(distance * (i == axis), 0) for i in range(x.rank)], fill)
    return g.slice(padded, axis, 0, -distance)


def _running_product(g: Builder, x: Tensor, axis: int) -> Tensor:
    """Each step doubles the number of factors that every element holds."""
    if not isinstance(length := g.dim(x, axis), int):
        raise UnsupportedError("an axis whose size is not fixed")
    for step in range((length - 1).bit_length()):
        x = g.binary("mul", x, _delayed(g, x, axis, 2**step, 1))
    return x


for _name, _reduction in _REDUCTIONS.items():
    _register_reduction(_name, _reduction)
_register_arg_extreme("ArgMax", largest=True)
_register_arg_extreme("ArgMin", largest=False)
_register_running("CumSum", lambda g, x, axis: g.add(CumSum(axis), x), neutral=0)
_register_running("CumProd", _running_product, neutral=1)


@onnx_op("TopK")
def import_top_k(
    g: Builder, x: Tensor, k: Tensor, *, axis: int = -1, largest: bool = True, sorted: bool = True
) -> Sequence[Tensor]:
    """Unsorted results may come in any order, so sorted ones serve for both."""
    return g.add_many(TopK(axis, largest), x, g.reshape(k, [1]))


@onnx_op("NonMaxSuppression")
def import_non_max_suppression(
    g: Builder,
    boxes: Tensor,
    scores: Tensor,
    limit: Tensor | None = None,
    overlap: Tensor | None = None,
    least: Tensor | None = None,
    *,
    center_point_box: bool = False,
) -> Tensor:
    thresholds = overlap or g.like(0, scores), least or g.like(-math.inf, scores)
    return g.add(NonMaxSuppression(center_point_box), boxes, scores, limit or g.vector([0]), *thresholds)
