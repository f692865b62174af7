"""Pooling, resizing and normalisation."""

from typing import Literal

import numpy as np

from armconv.errors import ModelError
from armconv.graph import Tensor
from armconv.layers import Builder, LocalResponseNorm, Pool, Resize, Softmax
from armconv.layers.checks import require_rank
from armconv.parsers.tflite.model import Operator
from armconv.parsers.tflite.options import Activation, Padding, activate, window
from armconv.parsers.tflite.registry import tflite_op


@tflite_op("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")
def pool_2d(
    g: Builder,
    x: Tensor,
    *,
    op: Operator,
    padding: Padding,
    stride_h: int,
    stride_w: int,
    filter_height: int,
    filter_width: int,
    activation: Activation,
) -> Tensor:
    geometry = window((filter_height, filter_width), padding, (stride_h, stride_w))
    layer = Pool("max" if op.code == "MAX_POOL_2D" else "average", geometry)
    y = g.unary("sqrt", g.add(layer, g.binary("mul", x, x))) if op.code == "L2_POOL_2D" else g.add(layer, x)
    return activate(g, y, activation)


@tflite_op("RESIZE_BILINEAR")
def resize_bilinear(
    g: Builder, x: Tensor, size: Tensor, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Tensor:
    if align_corners and half_pixel_centers:
        raise ModelError("align_corners and half_pixel_centers exclude each other")
    require_rank(x, 4)
    layer = Resize(
        (1, 2), "linear", "align_corners" if align_corners else "half_pixel" if half_pixel_centers else "asymmetric"
    )
    return g.add(layer, x, g.reshape(g.vector(size), [2]))


@tflite_op("RESIZE_NEAREST_NEIGHBOR", moves_data=True)
def resize_nearest(
    g: Builder, x: Tensor, size: Tensor, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Tensor:
    require_rank(x, 4)
    layer = Resize((1, 2), "nearest", "tf_half_pixel_for_nn" if half_pixel_centers else "asymmetric", "floor")
    if align_corners:
        layer = Resize((1, 2), "nearest", "align_corners", "round_prefer_ceil")
    return g.add(layer, x, g.reshape(g.vector(size), [2]))


@tflite_op("SOFTMAX")
def softmax(g: Builder, x: Tensor, *, beta: float) -> Tensor:
    return g.add(Softmax(), x if beta == 1 else g.binary("mul", x, beta))


@tflite_op("LOG_SOFTMAX")
def log_softmax(g: Builder, x: Tensor) -> Tensor:
    return g.add(Softmax(log=True), x)


@tflite_op("L2_NORMALIZATION")
def l2_normalization(g: Builder, x: Tensor, *, activation: Literal["NONE"] = "NONE") -> Tensor:
    norm = g.unary("sqrt", g.reduce("sum", g.binary("mul", x, x), [-1]))
    return g.binary("div", x, g.unary("clip", norm, 1e-6, np.inf))


@tflite_op("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(
    g: Builder, x: Tensor, *, radius: int, bias: float, alpha: float, beta: float
) -> Tensor:
    return g.add(LocalResponseNorm(radius, radius, alpha, beta, bias), x)
