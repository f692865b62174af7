"""Convolution and pooling."""

import math
from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np

from armconv import limits
from armconv.errors import ShapeError, UnsupportedError
from armconv.graph import INT64, Tensor
from armconv.graph.shapes import is_static
from armconv.layers import Builder, Conv, ConvTranspose, Pool, ReduceOp, ScatterND, TopK, Window
from armconv.layers.window import Padding
from armconv.parsers.onnx.registry import Ints, constant_ints, onnx_op, sizes_of
from armconv.parsers.onnx.values import arange

AutoPad: TypeAlias = Literal["NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"]

_LARGEST_BLOCK = 4096
_SAME: dict[str, Padding] = {"SAME_UPPER": "same_upper", "SAME_LOWER": "same_lower"}


def window_of(
    kernel: Ints, strides: Ints, dilations: Ints, pads: Ints, auto_pad: AutoPad, ceil_mode: bool = False
) -> Window:
    """The window that ONNX's attributes describe; an empty tuple stands for the default."""
    rank = len(kernel)
    if len(pads) not in (0, 2 * rank):
        raise ShapeError(f"pads {list(pads)} do not suit a kernel of {rank} axes")
    if any(pads) and auto_pad not in ("NOTSET", ""):
        raise ShapeError(f"pads {list(pads)} contradict auto_pad {auto_pad}")
    pairs = list(zip(pads[:rank], pads[rank:], strict=True))
    return Window.of(
        kernel, strides, dilations, pairs, _SAME.get(auto_pad, "explicit"), "ceil" if ceil_mode else "floor"
    )


def kernel_of(weights: Tensor, kernel_shape: Ints) -> Ints:
    """The declared kernel, or else that of weights in ONNX's layout."""
    kernel = kernel_shape or weights.shape[2:]
    if not is_static(kernel):
        raise UnsupportedError("a kernel whose size is computed at run time")
    return kernel


def bias_or_zeros(g: Builder, bias: Tensor | None, weights: Tensor) -> Tensor:
    """For weights whose first axis counts the outputs."""
    return bias or g.expand(g.constant(0, weights.dtype), [g.dim(weights, 0)])


@onnx_op("Conv")
def import_conv(
    g: Builder,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    window = window_of(kernel_of(weights, kernel_shape), strides, dilations, pads, auto_pad)
    x, weights = g.channels_last(x, window.rank + 2), g.channels_last(weights, window.rank + 2)
    return g.channels_first(g.add(Conv(window, group), x, weights, bias_or_zeros(g, bias, weights)))


@onnx_op("ConvTranspose")
def import_conv_transpose(
    g: Builder,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    output_padding: Ints = (),
    output_shape: Ints = (),
    kernel_shape: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
    auto_pad: AutoPad = "NOTSET",
    group: int = 1,
) -> Tensor:
    window = window_of(kernel_of(weights, kernel_shape), strides, dilations, pads, auto_pad)
    extra, x = output_padding or (0,) * window.rank, g.channels_last(x, window.rank + 2)
    if len(extra) != window.rank or 0 < len(output_shape) < window.rank or group < 1:
        raise ShapeError("output_padding, output_shape or group does not suit the kernel")
    crops = window.pads
    if output_shape or window.padding != "explicit":
        totals = np.add(window.extents, extra) - window.strides
        if output_shape:
            if not is_static(sizes := x.shape[1:-1]):
                raise UnsupportedError("output_shape on an input whose size is not fixed")
            totals += np.multiply(sizes, window.strides) - output_shape[-window.rank :]
        crops = tuple(window.split(total) if total > 0 else (0, total) for total in totals.tolist())
    crops = tuple((before, after - more) for (before, after), more in zip(crops, extra, strict=True))
    # [inputs, outputs / groups, *kernel] becomes [outputs, *kernel, inputs / groups].
    grouped = g.reshape(weights, [group, -1, g.dim(weights, 1), *g.dims(weights)[2:]])
    weights = g.flatten(g.channels_last(grouped), 0, 2)
    layer = ConvTranspose(replace(window, pads=crops, padding="explicit"), group)
    return g.channels_first(g.add(layer, x, weights, bias_or_zeros(g, bias, weights)))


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
    # Padding repeats the window's last real cell, so it never changes which cell is the first maximum.
    taps = np.where(taps < 0, taps.max(axis=-1, keepdims=True), taps)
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


@onnx_op("Col2Im", since=18)
def import_col2im(
    g: Builder, x: Tensor, image: Tensor, block: Tensor, *, dilations: Ints = (), pads: Ints = (), strides: Ints = ()
) -> Tensor:
    """A transposed convolution that sends channel i to kernel position i."""
    sizes, kernel = constant_ints(image, "image_shape"), tuple(constant_ints(block, "block_shape"))
    window, area = window_of(kernel, strides, dilations, pads, "NOTSET"), math.prod(kernel)
    if len(sizes) != window.rank:
        raise ShapeError(f"image_shape {sizes} does not suit block_shape {list(kernel)}")
    if area > _LARGEST_BLOCK:
        raise UnsupportedError(f"a block of more than {_LARGEST_BLOCK} cells")
    counts = [window.output_size(axis, size) for axis, size in enumerate(sizes)]
    befores = [before for before, _ in window.pads]
    afters = (np.array(counts) - 1) * window.strides + window.extents - befores - sizes
    layer = ConvTranspose(Window.of(kernel, strides, dilations, list(zip(befores, afters, strict=True))))
    weights = g.constant(np.eye(area).reshape(1, *kernel, area), x.dtype)
    y = g.add(layer, g.channels_last(g.reshape(x, [-1, area, *counts])), weights, bias_or_zeros(g, None, weights))
    return g.reshape(y, [g.dim(x, 0), -1, *sizes])
