"""Operators that rearrange elements."""

from collections.abc import Sequence
from typing import Literal

from armconv.errors import ShapeError
from armconv.graph import Tensor
from armconv.graph.shapes import normalize_axes, normalize_axis
from armconv.layers import END, Builder, Concat, GatherND, NonZero, ShapeOf, Size, Slice
from armconv.parsers.onnx.operands import constant_ints, sizes_of
from armconv.parsers.onnx.registry import Ints, onnx_op

onnx_op("Expand")(lambda g, x, shape: g.expand(x, shape))
onnx_op("Tile", since=6)(lambda g, x, repeats: g.tile(x, sizes_of(g, repeats, x.rank)))
onnx_op("Unsqueeze")(lambda g, x, axes: g.unsqueeze(x, constant_ints(axes, "axes")))


@onnx_op("Reshape")
def import_reshape(g: Builder, x: Tensor, shape: Tensor, *, allowzero: bool = False) -> Tensor:
    return g.reshape(x, shape, copy_zeros=not allowzero and (shape.data is None or not shape.data.all()))


@onnx_op("Flatten")
def import_flatten(g: Builder, x: Tensor, *, axis: int = 1) -> Tensor:
    axis, dims = axis if axis == x.rank else normalize_axis(axis, x.rank), g.dims(x)
    rows, columns = g.size_product(dims[:axis]), g.size_product(dims[axis:])
    return g.reshape(x, [-1 if isinstance(rows, Tensor) and isinstance(columns, int) and columns else rows, columns])


@onnx_op("Squeeze")
def import_squeeze(g: Builder, x: Tensor, axes: Tensor | None = None) -> Tensor:
    if axes and axes.type.size != 0:
        return g.squeeze(x, constant_ints(axes, "axes"))
    if x.type.is_static:
        return g.squeeze(x, [axis for axis, size in enumerate(x.shape) if size == 1])
    shape = g.add(ShapeOf(), x)  # The rank of the result is known only once the shape is.
    return g.reshape(x, g.add(GatherND(), shape, g.add(NonZero(), g.binary("sub", shape, 1))))


@onnx_op("Transpose")
def import_transpose(g: Builder, x: Tensor, *, perm: Ints = ()) -> Tensor:
    return g.transpose(x, perm or range(x.rank)[::-1])


@onnx_op("Concat", since=4)
def import_concat(g: Builder, *parts: Tensor, axis: int) -> Tensor:
    return g.add(Concat(axis), *parts)


@onnx_op("Split", since=2)
def import_split(
    g: Builder, x: Tensor, split: Tensor | None = None, *, axis: int = 0, num_outputs: int = 0, outputs: int
) -> list[Tensor]:
    if split and split.type.size != 0:
        return g.split(x, axis, sizes_of(g, split))
    count, length = num_outputs or outputs, g.dim(x, axis)
    if count != outputs:
        raise ShapeError(f"num_outputs is {count}, but the node has {outputs} outputs")
    share = g.size_op("div", g.size_op("add", length, count - 1), count)
    bounds = [0, *(g.size_op("mul", share, i + 1) for i in range(count))]
    return [g.slice(x, axis, bounds[i], bounds[i + 1]) for i in range(count)]


@onnx_op("Slice")
def import_slice(
    g: Builder, x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None
) -> Tensor:
    along = constant_ints(axes, "axes") if axes else list(range(len(sizes_of(g, starts))))
    strides = constant_ints(steps, "steps") if steps else [1] * len(along)
    if min(strides, default=0) < 0 and len(strides) == len(along):
        firsts, lasts = sizes_of(g, starts, len(along)), sizes_of(g, ends, len(along))
        for i, (axis, step) in enumerate(zip(along, strides, strict=True)):
            if step < 0:
                firsts[i], lasts[i] = _backward_start(g, firsts[i], x, axis), _backward_end(g, lasts[i])
        starts, ends = g.vector(firsts), g.vector(lasts)
    return g.add(Slice(tuple(along), tuple(strides)), x, g.vector(starts), g.vector(ends))


def _backward_start(g: Builder, start: Size, x: Tensor, axis: int) -> Size:
    """From before the first element, ONNX takes that element and Python none."""
    if isinstance(start, int) and start >= -1:
        return start
    return g.size_op("max", start, g.size_op("sub", 0, g.dim(x, axis)))


def _backward_end(g: Builder, end: Size) -> Size:
    """To ONNX Runtime, the largest int32 and int64 mean "all the way" in either direction."""
    is_open = g.binary("or", g.binary("equal", end, 2**31 - 1), g.binary("equal", end, END))
    return g.select(is_open, -END, end)


@onnx_op("Pad", since=2)
def import_pad(
    g: Builder,
    x: Tensor,
    pads: Tensor,
    value: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Tensor:
    along = normalize_axes(constant_ints(axes, "axes"), x.rank) if axes else range(x.rank)
    amounts = sizes_of(g, pads, 2 * len(along))
    widths: list[Sequence[Size]] = [(0, 0)] * x.rank
    for i, axis in enumerate(along):
        widths[axis] = amounts[i :: len(along)]
    fill = g.reshape(g.cast(value, x.dtype), []) if value and value.type.size != 0 else 0
    return g.pad(x, widths, fill, mode)


def _swap_channel_factors(g: Builder, x: Tensor, outer: int, inner: int) -> Tensor:
    """Reorder the last axis from (outer, inner) to (inner, outer). One of the two may be -1."""
    return g.flatten(g.transpose(g.reshape(x, [*g.dims(x)[:3], outer, inner]), (0, 1, 2, 4, 3)), 3)


def _blocked(g: Builder, x: Tensor, blocksize: int) -> Tensor:
    if not 0 < blocksize < 2**31:
        raise ShapeError(f"blocksize cannot be {blocksize}")
    return g.channels_last(x, 4)


@onnx_op("DepthToSpace")
def import_depth_to_space(g: Builder, x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    x = _blocked(g, x, blocksize)
    if mode == "CRD":  # Channels arrive as (c, dy, dx).
        x = _swap_channel_factors(g, x, -1, blocksize**2)
    return g.channels_first(g.depth_to_space(x, blocksize))


@onnx_op("SpaceToDepth")
def import_space_to_depth(g: Builder, x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    y = g.space_to_depth(_blocked(g, x, blocksize), blocksize)
    return g.channels_first(_swap_channel_factors(g, y, blocksize**2, -1) if mode == "CRD" else y)
