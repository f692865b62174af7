"""Operators that combine or rank the elements along axes."""

from armconv.graph import Tensor, TensorType
from armconv.graph.shapes import normalize_axis
from armconv.layers import Builder, CumSum, ReduceOp, TopK
from armconv.parsers.tflite.model import Operator
from armconv.parsers.tflite.options import integer, integers
from armconv.parsers.tflite.registry import tflite_op

_TOTALS: dict[str, ReduceOp] = {"MEAN": "mean", "SUM": "sum", "REDUCE_PROD": "prod"}
_EXTREMES: dict[str, ReduceOp] = {"REDUCE_MAX": "max", "REDUCE_MIN": "min", "REDUCE_ANY": "max", "REDUCE_ALL": "min"}


def reduced_axes(x: Tensor, axes: Tensor) -> list[int]:
    """TFLite lets an axis be named twice."""
    return sorted({normalize_axis(axis, x.rank) for axis in integers(axes, "the axes")}) if x.rank else []


@tflite_op(*_TOTALS)
@tflite_op(*_EXTREMES, moves_data=True)
def reduce(g: Builder, x: Tensor, axes: Tensor, *, op: Operator, keep_dims: bool = False) -> Tensor:
    return g.reduce((_TOTALS | _EXTREMES)[op.code], x, reduced_axes(x, axes), keep=keep_dims)


@tflite_op("ARG_MAX", "ARG_MIN", moves_data=True)
def arg_extreme(g: Builder, x: Tensor, axis: Tensor, *, op: Operator, output: TensorType) -> Tensor:
    along = integer(axis, "the axis")
    _, index = g.add_many(TopK(along, largest=op.code == "ARG_MAX"), x, g.vector([1]))
    return g.cast(g.squeeze(index, [along]), output.dtype)


@tflite_op("TOPK_V2", moves_data=True)
def top_k(g: Builder, x: Tensor, k: Tensor, *, op: Operator) -> list[Tensor]:
    values, indices = g.add_many(TopK(-1), x, g.vector([k]))
    return [values, g.cast(indices, op.outputs[-1].type.dtype)]


@tflite_op("CUMSUM")
def cumsum(g: Builder, x: Tensor, axis: Tensor, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
    along = normalize_axis(integer(axis, "the axis"), x.rank)
    if reverse:
        x = g.flip(x, along)
    if exclusive:
        x = g.pad(x, [(1, -1) if other == along else (0, 0) for other in range(x.rank)])
    y = g.add(CumSum(along), x)
    return g.flip(y, along) if reverse else y
