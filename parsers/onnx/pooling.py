"""Pooling, and its inverse."""

import math

import numpy as np

from armconv import limits
from armconv.errors import ShapeError, UnsupportedError
from armconv.graph import INT64, Tensor
from armconv.graph.shapes import is_static
from armconv.layers import Builder, Conv, Pool, ReduceOp, ScatterND, TopK, Window
from armconv.parsers.onnx.convolution import bias_or_zeros
from armconv.parsers.onnx.operands import arange, sizes_of
from armconv.parsers.onnx.registry import Ints, onnx_op
from armconv.parsers.onnx.windows import AutoPad, window_of


def _pool(g: Builder, layer: Pool, x: Tensor) -> Tensor:
    return g.channels_first(g.add(layer, g.channels_last(x, layer.window.rank + 2)))


@onnx_op("AveragePool")
def import_average_pool(
    g: Builder,
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    window = window_of(kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    if ceil_mode and count_include_pad and max(window.dilations) > 1:
        # Undilated, this comes from PyTorch or Caffe, which leave the overhang out of the count.
        raise UnsupportedError("dilations with ceil_mode and count_include_pad, on which runtimes disagree")
    return _pool(g, Pool("average", window, count_include_pad), x)


@onnx_op("MaxPool")
def import_max_pool(
    g: Builder,
    x: Tensor,
    *,
    outputs: int,
    storage_order: bool = False,
    kernel_shape: Ints,
    strides: Ints = (),
    pads: Ints = (),
    dilations: Ints = (),
    ceil_mode: bool = False,
    auto_pad: AutoPad = "NOTSET",
) -> list[Tensor]:
    window = window_of(kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    y = _pool(g, Pool("max", window), x)
    return [y] if outputs < 2 else [y, _positions_of_maxima(g, x, window, storage_order)]


def _positions_of_maxima(g: Builder, x: Tensor, window: Window, column_major: bool) -> Tensor:
    if not is_static(sizes := x.shape[2:]) or len(sizes) != window.rank:
        raise UnsupportedError("indices of an input whose size is not fixed")
    windows = math.prod(window.output_size(*axis) for axis in enumerate(sizes))
    limits.TABLE.check(windows * math.prod(map(max, window.extents, window.strides)), "the list of indices")
    cells = np.arange(area := math.prod(sizes))
    taps = np.stack([tap[0, ..., 0] for _, tap in window.taps(cells.reshape(1, *sizes, 1), -1)], axis=-1)
    # Padding repeats the window's last real cell and follows it, so it never changes which maximum is the first.
    taps = np.sort(np.where(taps < 0, taps.max(axis=-1, keepdims=True), taps))
    _, best = g.add_many(TopK(-1), g.gather(g.flatten(x, 2), taps, 2), g.vector([1]))
    if column_major:
        taps = cells.reshape(sizes[::-1]).T.ravel()[taps]
    firsts = np.arange(0, taps.size, taps.shape[-1]).reshape(taps.shape[:-1])
    within = g.gather(g.constant(taps.ravel(), INT64), g.binary("add", g.squeeze(best, [-1]), firsts))
    planes = g.reshape(arange(g, g.size_product(g.dims(x)[:2])), [*g.dims(x)[:2], *[1] * window.rank])
    return g.binary("add", within, g.binary("mul", planes, area))


@onnx_op("LpPool", since=2)
def import_lp_pool(
    g: Builder,
    x: Tensor,
    *,
    p: int = 2,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    kernel_shape: Ints,
    ceil_mode: bool = False,
    strides: Ints = (),
    pads: Ints = (),
) -> Tensor:
    window = window_of(kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    x = g.channels_last(_power(g, x, p), window.rank + 2)
    if not isinstance(channels := g.dim(x, -1), int):
        raise UnsupportedError("a number of channels that is not fixed")
    ones = g.expand(g.like(1, x), [channels, *window.kernel, 1])
    sums = g.add(Conv(window, channels), x, ones, bias_or_zeros(g, None, ones))
    return g.channels_first(g.binary("pow", sums, 1 / p))


def _power(g: Builder, x: Tensor, p: int) -> Tensor:
    if p < 1:
        raise ShapeError(f"p must be positive, not {p}")
    return g.binary("pow", g.unary("abs", x), p)


def _global(g: Builder, op: ReduceOp, x: Tensor) -> Tensor:
    return g.channels_first(g.reduce(op, g.channels_last(x), range(1, x.rank - 1)))


onnx_op("GlobalAveragePool")(lambda g, x: _global(g, "mean", x))
onnx_op("GlobalMaxPool")(lambda g, x: _global(g, "max", x))


@onnx_op("GlobalLpPool", since=2)
def import_global_lp_pool(g: Builder, x: Tensor, *, p: int = 2) -> Tensor:
    return g.binary("pow", _global(g, "sum", _power(g, x, p)), 1 / p)


@onnx_op("MaxUnpool", since=9)
def import_max_unpool(
    g: Builder,
    x: Tensor,
    indices: Tensor,
    output_shape: Tensor | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    window, shape = window_of(kernel_shape, strides, (), pads, "NOTSET"), g.dims(x)[:2]
    for axis, stride in enumerate(window.strides):
        margin = window.kernel[axis] - stride - sum(window.pads[axis])
        shape.append(g.size_op("add", g.size_op("mul", g.dim(x, axis + 2), stride), margin))
    shape = sizes_of(g, output_shape, len(shape)) if output_shape else shape
    zeros = g.expand(g.like(0, x), [g.size_product(shape)])
    return g.reshape(g.add(ScatterND(), zeros, g.reshape(indices, [-1, 1]), g.reshape(x, [-1])), shape)
