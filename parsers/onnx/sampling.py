"""Operators that interpolate at computed positions, as weighted sums of gathered pixels."""

from collections.abc import Sequence
from functools import reduce
from itertools import product
from typing import Literal, TypeAlias

import numpy as np

from armconv.errors import ShapeError
from armconv.graph import INT64, Tensor
from armconv.layers import BinaryOp, Builder, Size
from armconv.layers.checks import require_rank
from armconv.parsers.onnx.operands import arange, positions
from armconv.parsers.onnx.registry import Ints, onnx_op
from armconv.parsers.onnx.windows import kernel_of, window_of

Taps: TypeAlias = list[tuple[Tensor, Tensor]]
"""Along one axis: the cells to read, as whole floats, each with its weight."""

_CUBIC_COEFFICIENT = -0.75
_MOST_SPATIAL_AXES = 4


def _real(g: Builder, size: Size, like: Tensor) -> Tensor:
    return g.cast(size, like.dtype) if isinstance(size, Tensor) else g.like(size, like)


def _affine(g: Builder, x: Tensor, factor: Tensor | float, offset: Tensor | float) -> Tensor:
    return g.binary("add", g.binary("mul", x, factor), offset)


def _linear_taps(g: Builder, at: Tensor) -> Taps:
    low = g.unary("floor", at)
    fraction = g.binary("sub", at, low)
    return [(low, g.binary("sub", 1, fraction)), (g.binary("add", low, 1), fraction)]


def _cubic_taps(g: Builder, at: Tensor) -> Taps:
    a, low, taps = _CUBIC_COEFFICIENT, g.unary("floor", at), []
    for offset in (-1, 0, 1, 2):
        cell = g.binary("add", low, offset)
        distance = g.unary("abs", g.binary("sub", at, cell))
        first, *rest = (a + 2, -a - 3, 0, 1) if offset in (0, 1) else (a, -5 * a, 8 * a, -4 * a)
        weight = g.like(first, at)
        for coefficient in rest:
            weight = _affine(g, distance, weight, coefficient)
        taps.append((cell, weight))
    return taps


def _within(g: Builder, at: Tensor, low: float, high: Tensor) -> Tensor:
    return g.binary("and", g.binary("less_equal", low, at), g.binary("less_equal", at, high))


def _zero_outside(g: Builder, taps: Taps, size: Size) -> Taps:
    last = _real(g, g.size_op("sub", size, 1), taps[0][0])
    return [(cell, g.select(_within(g, cell, 0, last), weight, 0)) for cell, weight in taps]


def _sample(g: Builder, x: Tensor, image: Tensor, axes: Sequence[Taps], combine: BinaryOp = "add") -> Tensor:
    """Channels last. `image` and the taps broadcast to the result's other axes; cells outside read the border."""
    if not 0 < len(axes) <= _MOST_SPATIAL_AXES or x.rank != len(axes) + 2:
        raise ShapeError(f"{x.type} cannot be sampled along {len(axes)} axes")
    pixels, sizes, terms = g.flatten(g.channels_last(x), 0, x.rank - 1), g.dims(x)[2:], []
    cells = [
        [(_clamped_index(g, cell, size), weight) for cell, weight in taps]
        for taps, size in zip(axes, sizes, strict=True)
    ]
    for corner in product(*cells):
        index = image
        for (cell, _), size in zip(corner, sizes, strict=True):
            index = _affine(g, index, size, cell)
        weight = reduce(lambda a, b: g.binary("mul", a, b), (weight for _, weight in corner))
        terms.append(g.binary("mul", g.gather(pixels, index), g.unsqueeze(weight, [-1])))
    return reduce(lambda a, b: g.binary(combine, a, b), terms)


def _clamped_index(g: Builder, cell: Tensor, size: Size) -> Tensor:
    whole = g.cast(g.unary("clip", cell, 0, 2**31), INT64)  # A NaN survives the clip, hence the second floor.
    return g.binary("min", g.binary("max", whole, 0), g.size_op("sub", size, 1))


def _reflected(g: Builder, at: Tensor, low: float, span: Tensor) -> Tensor:
    period = g.binary("max", g.binary("mul", span, 2), 1)
    phase = g.binary("fmod", g.unary("abs", g.binary("sub", at, low)), period)
    return g.binary("add", g.binary("min", phase, g.binary("sub", period, phase)), low)


@onnx_op("GridSample", since=16)
def import_grid_sample(
    g: Builder,
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: bool = False,
    mode: Literal["nearest", "linear", "bilinear", "cubic", "bicubic"] = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
) -> Tensor:
    if x.rank < 3 or not grid.type.admits((x.shape[0], *grid.shape[1 : x.rank - 1], x.rank - 2)):
        raise ShapeError(f"grid {grid.type} does not suit {x.type}")
    grid, axes, edge = g.cast(grid, x.dtype), [], 0 if align_corners else -0.5
    for axis, size in enumerate(g.dims(x)[2:]):
        span = _real(g, g.size_op("sub", size, int(align_corners)), x)
        at = _affine(g, g.binary("add", g.gather(grid, -1 - axis, -1), 1), g.binary("mul", span, 0.5), edge)
        if mode == "nearest":
            taps = [(g.unary("round", at), g.like(1, x))]
        else:
            taps = _linear_taps(g, at) if mode.endswith("linear") else _cubic_taps(g, at)
        if padding_mode == "reflection":
            taps = [(_reflected(g, cell, edge, span), weight) for cell, weight in taps]
        axes.append(_zero_outside(g, taps, size) if padding_mode == "zeros" else taps)
    return g.channels_first(_sample(g, x, g.squeeze(positions(g, grid, 0), [-1]), axes))


def _roi_axis(
    g: Builder, start: Tensor, length: Tensor, size: Size, bins: int, sampling_ratio: int
) -> tuple[Taps, Tensor]:
    """Taps of shape [regions, bins, samples], and each region's number of samples, whose last fills the rest."""
    step = g.binary("div", length, bins)
    count = g.like(sampling_ratio, start) if sampling_ratio > 0 else g.unary("ceil", step)
    most = g.reduce("max", g.pad(g.flatten(count), [(0, 1)], 1), [0], keep=False)
    sample = g.cast(arange(g, g.cast(most, INT64)), start.dtype)
    share = g.binary("add", g.binary("min", sample, g.binary("sub", count, 1)), 0.5)
    within_bin = g.binary("div", g.binary("mul", share, step), g.binary("max", count, 1))
    at = g.binary("add", _affine(g, step, g.like(np.arange(bins)[:, None], start), start), within_bin)
    inside = g.binary("and", _within(g, at, -1, _real(g, size, at)), g.binary("less", 0, count))
    at = g.binary("min", g.binary("max", at, 0), _real(g, g.size_op("sub", size, 1), at))
    shares = g.select(g.binary("less", sample, count), g.binary("div", 1, count), 0)
    return [(cell, g.select(inside, weight, 0)) for cell, weight in _linear_taps(g, at)], g.expand(shares, g.dims(at))


def _register_roi_align(since: int, default: Literal["half_pixel", "output_half_pixel"]) -> None:
    @onnx_op("RoiAlign", since=since)
    def import_roi_align(
        g: Builder,
        x: Tensor,
        regions: Tensor,
        images: Tensor,
        *,
        coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = default,
        mode: Literal["avg", "max"] = "avg",
        output_height: int = 1,
        output_width: int = 1,
        sampling_ratio: int = 0,
        spatial_scale: float = 1.0,
    ) -> Tensor:
        require_rank(x, 4)
        if not all(0 < bins < 2**16 for bins in (output_height, output_width)):
            raise ShapeError(f"the output cannot be {output_height} by {output_width}")
        centered = coordinate_transformation_mode == "half_pixel"
        corners = _affine(g, g.reshape(regions, [g.dim(regions, 0), 1, 4]), spatial_scale, -0.5 * centered)
        left, top, right, bottom = g.split(corners, 2, [1] * 4)
        axes, shares = [], []
        for axis, start, end, bins, other in (
            (2, top, bottom, output_height, (2, 4)),
            (3, left, right, output_width, (1, 3)),
        ):
            length = g.binary("sub", end, start)
            length = length if centered else g.binary("max", length, 1)
            taps, share = _roi_axis(g, start, length, g.dim(x, axis), bins, sampling_ratio)
            axes.append([(g.unsqueeze(cell, other), g.unsqueeze(weight, other)) for cell, weight in taps])
            shares.append(g.unsqueeze(share, (*other, 5)))
        # Samples are [regions, rows, columns, down, across, channels].
        samples = _sample(g, x, g.unsqueeze(g.vector(images), range(1, 5)), axes, "add" if mode == "avg" else "max")
        if mode == "avg":
            samples = g.binary("mul", samples, g.binary("mul", *shares))
        return g.channels_first(g.reduce("sum" if mode == "avg" else "max", samples, [3, 4], keep=False))


_register_roi_align(10, "output_half_pixel")
_register_roi_align(16, "half_pixel")


@onnx_op("DeformConv")
def import_deform_conv(
    g: Builder,
    x: Tensor,
    weights: Tensor,
    offsets: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    offset_group: int = 1,
    group: int = 1,
    strides: Ints = (),
    pads: Ints = (),
    kernel_shape: Ints = (),
    dilations: Ints = (),
) -> Tensor:
    window = window_of(kernel_of(weights, kernel_shape), strides, dilations, pads, "NOTSET")
    rank, taps = window.rank, np.indices(window.kernel).reshape(window.rank, -1)
    require_rank(x, rank + 2)
    require_rank(offsets, rank + 2, "the offsets")
    (batch, _, *sizes), counts = g.dims(x), g.dims(offsets)[2:]
    # Each offset group is sampled as an image of its own, at [images, taps, *output].
    images = g.size_op("mul", batch, offset_group)
    offsets, axes = g.reshape(offsets, [images, taps.shape[1], rank, *counts]), []
    for axis, size in enumerate(sizes):
        shift = g.gather(offsets, axis, 2)
        first = (taps[axis] * window.dilations[axis] - window.pads[axis][0]).reshape(-1, *[1] * rank)
        cells = _affine(g, positions(g, shift, axis + 2), window.strides[axis], g.constant(first, INT64))
        axes.append(_zero_outside(g, _linear_taps(g, g.binary("add", shift, g.cast(cells, x.dtype))), size))
    samples = _sample(g, g.reshape(x, [images, -1, *sizes]), positions(g, shift, 0), axes)
    if mask:
        samples = g.binary("mul", samples, g.reshape(mask, [*g.dims(shift), 1]))
    columns = g.reshape(g.channels_first(samples), [batch, group, -1, g.size_product(counts)])
    filters = g.reshape(weights, [group, -1, g.size_product(g.dims(weights)[1:])])
    y = g.reshape(g.matmul(filters, columns), [batch, g.dim(weights, 0), *counts])
    return g.binary("add", y, g.unsqueeze(bias, range(1, rank + 1))) if bias else y
