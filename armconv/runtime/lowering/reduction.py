"""Lowering of layers that work along an axis."""

import math
from collections.abc import Sequence
from itertools import groupby

import numpy as np

from armconv.graph import FLOAT32, Node
from armconv.layers import CumSum, LayerNorm, Reduce, Softmax, TopK
from armconv.program import steps
from armconv.program.steps import Fold, Function, Normalize, Rank
from armconv.program.views import View
from armconv.runtime.lowering.emitter import Emitter, around
from armconv.runtime.lowering.rules import lowers, not_float32

_FOLDS = {"sum": Function.ADD, "mean": Function.ADD, "prod": Function.MUL, "max": Function.MAX, "min": Function.MIN}


def gathered_axes(e: Emitter, x: View, axes: Sequence[int]) -> View:
    """x as [outer, middle, inner], with all of `axes` in the middle."""
    axes = sorted(axis % len(x.shape) for axis in axes)
    first, kept = min(axes, default=0), [axis for axis in range(len(x.shape)) if axis not in axes]
    x = x.transposed([*kept[:first], *axes, *kept[first:]])
    return e.reshape(x, around(x.shape or [1], first, first + len(axes)))


@lowers(Reduce)
def lower_reduce(e: Emitter, layer: Reduce, node: Node) -> None:
    x = e.read(node.inputs[0])
    if not x.size:
        (neutral,) = layer.compute([], [np.empty(x.shape, node.output.dtype)])
        e.views[node.output] = e.constant(neutral)
        return
    shape, axes = list(x.shape), sorted(axis % len(x.shape) for axis in layer.axes)
    divisor = math.prod(shape[axis] for axis in axes) if layer.op == "mean" else 1
    if axes and node.output.dtype != FLOAT32:  # In one pass, since a partial result may not fit the type.
        x = gathered_axes(e, x, axes)
        shape, axes = list(x.shape), [1]
    runs = [[axis for _, axis in run] for _, run in groupby(enumerate(axes), lambda item: item[1] - item[0])]
    if not runs:
        e.views[node.output] = x
    for run in runs:
        outer, count, inner = around(shape, run[0], run[-1] + 1)
        source, is_last = e.reshape(x, (outer, count, inner)), run is runs[-1]
        x = e.write(node.output, (outer, 1, inner)) if is_last else e.new((outer, 1, inner), node.output.dtype)
        e.emit(Fold(source, _FOLDS[layer.op], divisor if is_last else 1, x))
        shape[run[0] : run[-1] + 1] = [1] * len(run)


@lowers(CumSum)
def lower_cumsum(e: Emitter, layer: CumSum, node: Node) -> None:
    shape = around(node.output.type.static_shape, layer.axis)
    e.emit(Fold(e.reshape(e.read(node.inputs[0]), shape), Function.ADD, 1, e.write(node.output, shape)))


@lowers(Softmax, unless=not_float32)
def lower_softmax(e: Emitter, layer: Softmax, node: Node) -> None:
    shape = around(node.output.type.static_shape, layer.axis)
    vectors = shape[:2] if shape[2] == 1 else shape  # Kernels run along the last axis that is not 1.
    x, y = e.rows(e.reshape(e.read(node.inputs[0]), vectors)), e.write(node.output, vectors)
    e.emit(steps.Softmax(e.reshape(x, shape), layer.log, e.reshape(y, shape)))


@lowers(LayerNorm, unless=not_float32)
def lower_layer_norm(e: Emitter, layer: LayerNorm, node: Node) -> None:
    x, gamma, beta = map(e.read, node.inputs)
    shape = around(x.shape, -1)[:2]
    x, gamma, beta = map(e.rows, (e.reshape(x, shape), gamma, beta))
    e.emit(Normalize(x, gamma, beta, layer.epsilon, layer.centered, e.write(node.output, shape)))


@lowers(TopK)
def lower_top_k(e: Emitter, layer: TopK, node: Node) -> None:
    x = e.read(node.inputs[0])
    values, indices = (e.write(y, around(y.type.static_shape, layer.axis)) for y in node.outputs)
    e.emit(Rank(e.reshape(x, around(x.shape, layer.axis)), layer.largest, layer.prefer_last, values, indices))
