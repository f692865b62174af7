"""Convolutions and matrix products.

Each handler works out the layer and the layout of its operands, and leaves the arithmetic to `apply`,
which the quantised handlers replace.
"""

import struct
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np

from armconv.errors import ModelError, ShapeError, UnsupportedError
from armconv.graph import UNKNOWN, Tensor
from armconv.graph.shapes import differ, normalize_axis
from armconv.layers import Builder, Conv, ConvTranspose, Dense, MatMul, Weighted, Window
from armconv.layers.checks import index_vector, require_rank
from armconv.parsers.tflite.model import Operator
from armconv.parsers.tflite.options import Activation, Padding, activations, window
from armconv.parsers.tflite.registry import tflite_op

Apply: TypeAlias = Callable[[Builder, Weighted, Tensor, Tensor, Tensor | None], Tensor]


def apply_float(g: Builder, layer: Weighted, x: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        bias = g.expand(g.constant(0, weights.dtype), [g.dim(weights, 0)])
    return g.add(layer, x, weights, bias if bias.rank == 1 else g.reshape(bias, [-1]))


def _filter_shape(weights: Tensor, rank: int) -> tuple[int, ...]:
    require_rank(weights, rank, "the weights")
    if not weights.type.is_static:
        raise UnsupportedError("weights whose shape only a run decides")
    if 0 in weights.shape:
        raise ShapeError(f"the weights are empty: {weights.type}")
    return weights.type.static_shape


def _groups(x: Tensor, depth: int) -> int:
    channels = require_rank(x, 4)[3]
    return 1 if channels is UNKNOWN else max(1, channels // depth)


@tflite_op("CONV_2D")
def conv_2d(
    g: Builder,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    padding: Padding,
    stride_h: int,
    stride_w: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    activation: Activation,
    apply: Apply = apply_float,
) -> Tensor:
    _, *kernel, depth = _filter_shape(weights, 4)
    geometry = window(kernel, padding, (stride_h, stride_w), (dilation_h_factor, dilation_w_factor))
    return apply(g, Conv(geometry, _groups(x, depth), activations=activations(activation)), x, weights, bias)


@tflite_op("DEPTHWISE_CONV_2D")
def depthwise_conv_2d(
    g: Builder,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    padding: Padding,
    stride_h: int,
    stride_w: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    activation: Activation,
    depth_multiplier: int = 1,
    apply: Apply = apply_float,
) -> Tensor:
    _, *kernel, filters = _filter_shape(weights, 4)
    channels = require_rank(x, 4)[3]
    groups = filters // max(depth_multiplier, 1) if channels is UNKNOWN else channels
    geometry = window(kernel, padding, (stride_h, stride_w), (dilation_h_factor, dilation_w_factor))
    layer = Conv(geometry, groups, activations=activations(activation))
    return apply(g, layer, x, g.transpose(weights, (3, 1, 2, 0)), bias)


@tflite_op("CONV_3D")
def conv_3d(
    g: Builder, x: Tensor, weights: Tensor, bias: Tensor | None = None, *, op: Operator, **options: object
) -> Tensor:
    weights = g.transpose(weights, (4, 0, 1, 2, 3))
    layer = Conv(_window_3d(weights, op), activations=activations(op.options["activation"]))
    return apply_float(g, layer, x, weights, bias)


@tflite_op("CONV_3D_TRANSPOSE")
def conv_3d_transpose(
    g: Builder,
    shape: Tensor,
    weights: Tensor,
    x: Tensor,
    bias: Tensor | None = None,
    *,
    op: Operator,
    **options: object,
) -> Tensor:
    weights = g.transpose(weights, (3, 0, 1, 2, 4))
    geometry = _cropped_to(shape, x, _window_3d(weights, op))
    return apply_float(g, ConvTranspose(geometry, activations=activations(op.options["activation"])), x, weights, bias)


def _window_3d(weights: Tensor, op: Operator) -> Window:
    if "stride_d" not in op.options:
        raise ModelError("its options are missing")
    strides = [op.options[f"stride_{axis}"] for axis in "dhw"]
    dilations = [op.options[f"dilation_{axis}_factor"] for axis in "dhw"]
    return window(_filter_shape(weights, 5)[1:-1], op.options["padding"], strides, dilations)


@tflite_op("TRANSPOSE_CONV")
def transpose_conv(
    g: Builder,
    shape: Tensor,
    weights: Tensor,
    x: Tensor,
    bias: Tensor | None = None,
    *,
    padding: Padding,
    stride_h: int,
    stride_w: int,
    activation: Activation,
    apply: Apply = apply_float,
) -> Tensor:
    geometry = _cropped_to(shape, x, window(_filter_shape(weights, 4)[1:3], padding, (stride_h, stride_w)))
    return apply(g, ConvTranspose(geometry, activations=activations(activation)), x, weights, bias)


def _cropped_to(shape: Tensor, x: Tensor, forward: Window) -> Window:
    """The window that undoes `forward`, a convolution from an image of `shape` to `x`."""
    targets = index_vector(shape, "the output shape", forward.rank + 2)[1:-1]
    pads = []
    for axis, (target, size) in enumerate(zip(targets, require_rank(x, forward.rank + 2)[1:-1], strict=True)):
        if target is UNKNOWN:
            raise UnsupportedError("an output size that only a run decides; fix it with --input-shape")
        before, _ = forward.axis_pads(axis, target)
        count = forward.output_size(axis, target)
        if differ(count, size):
            raise ShapeError(f"an input of size {size} cannot give the output size {target} that the model asks for")
        pads.append((before, (count - 1) * forward.strides[axis] + forward.extents[axis] - before - target))
    return replace(forward, pads=tuple(pads), padding="explicit")


@tflite_op("Convolution2DTransposeBias")
def mediapipe_transpose_conv(g: Builder, x: Tensor, weights: Tensor, bias: Tensor, *, op: Operator) -> Tensor:
    """The options are a C structure, in which padding is 1 for SAME and 2 for VALID."""
    if len(op.custom_options) < 12:
        raise ModelError("its options are missing")
    padding, stride_w, stride_h = struct.unpack_from("<3i", op.custom_options)
    kernel = _filter_shape(weights, 4)[1:3]
    geometry = window(kernel, {1: "SAME", 2: "VALID"}.get(padding, str(padding)), (stride_h, stride_w))
    if padding == 1:
        geometry = replace(geometry, pads=_mediapipe_crops(x, geometry), padding="explicit")
    return apply_float(g, ConvTranspose(geometry), x, weights, bias)


def _mediapipe_crops(x: Tensor, geometry: Window) -> tuple[tuple[int, int], ...]:
    """MediaPipe crops by the SAME padding of a forward convolution of the input, not of the output."""
    sizes: Sequence[object] = require_rank(x, 4)[1:3]
    if not all(isinstance(size, int) for size in sizes):
        raise UnsupportedError("an input size that only a run decides; fix it with --input-shape")
    return geometry.resolved_pads(np.array(sizes).tolist())


@tflite_op("FULLY_CONNECTED")
def fully_connected(
    g: Builder,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    activation: Activation = "NONE",
    keep_num_dims: bool = False,
    weights_format: Literal["DEFAULT"] = "DEFAULT",
    apply: Apply = apply_float,
) -> Tensor:
    _, depth = require_rank(weights, 2, "the weights")
    if not keep_num_dims and (x.type.dims is None or x.shape[1:] != (depth,) or depth is UNKNOWN):
        x = g.reshape(x, [-1, g.dim(weights, 1)])
    return apply(g, Dense(activations=activations(activation)), x, weights, bias)


def adjoint(g: Builder, x: Tensor, wanted: bool) -> Tensor:
    return g.move_axis(x, normalize_axis(-2, x.rank), -1) if wanted else x


@tflite_op("BATCH_MATMUL")
def batch_matmul(g: Builder, a: Tensor, b: Tensor, *, adj_x: bool = False, adj_y: bool = False) -> Tensor:
    return g.add(MatMul(), adjoint(g, a, adj_x), adjoint(g, b, adj_y))
