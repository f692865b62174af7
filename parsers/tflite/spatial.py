"""Pooling, resizing and normalisation."""

from typing import Literal

import numpy as np

from armconv.errors import ModelError
from armconv.graph import FLOAT32, INT64, Tensor
from armconv.layers import Builder, LocalResponseNorm, Pool, Resize, Size, Softmax
from armconv.layers.checks import require_rank
from armconv.layers.resize import Coordinates
from armconv.parsers.tflite.elementwise import round_half_away
from armconv.parsers.tflite.model import Operator
from armconv.parsers.tflite.options import Activation, Padding, activate, positions, sizes, window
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


def _coordinates(align_corners: bool, half_pixel_centers: bool, centered: Coordinates) -> Coordinates:
    if align_corners and half_pixel_centers:
        raise ModelError("align_corners and half_pixel_centers exclude each other")
    return "align_corners" if align_corners else centered if half_pixel_centers else "asymmetric"


@tflite_op("RESIZE_BILINEAR")
def resize_bilinear(
    g: Builder, x: Tensor, size: Tensor, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Tensor:
    require_rank(x, 4)
    layer = Resize((1, 2), "linear", _coordinates(align_corners, half_pixel_centers, "half_pixel"))
    return g.add(layer, x, g.reshape(g.vector(size), [2]))


@tflite_op("RESIZE_NEAREST_NEIGHBOR", moves_data=True)
def resize_nearest(
    g: Builder, x: Tensor, size: Tensor, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Tensor:
    """LiteRT finds cells in float32, so for some sizes it picks the neighbour of the one that Resize would."""
    require_rank(x, 4)
    coordinates = _coordinates(align_corners, half_pixel_centers, "tf_half_pixel_for_nn")
    layer = Resize((1, 2), "nearest", coordinates, "round_prefer_ceil" if align_corners else "floor")
    pairs = list(zip(g.dims(x)[1:3], sizes(g, size, "the size", 2), strict=True))
    picks = [_nearest_cells(g, length, count, coordinates) for length, count in pairs]
    if all(
        isinstance(length, int)
        and isinstance(count, int)
        and cells.data is not None
        and np.array_equal(cells.data, layer.taps(length, count)[0][:, 0])
        for (length, count), cells in zip(pairs, picks, strict=True)
    ):
        return g.add(layer, x, g.vector([count for _, count in pairs]))
    return g.gather(g.gather(x, picks[0], 1), picks[1], 2)


def _nearest_cells(g: Builder, length: Size, count: Size, coordinates: Coordinates) -> Tensor:
    aligned = coordinates == "align_corners"
    spans = (g.vector([g.size_op("max", g.size_op("sub", size, int(aligned)), 1)]) for size in (length, count))
    scale = g.binary("div", *(g.cast(span, FLOAT32) for span in spans))
    centres = g.binary("add", g.cast(positions(g, count), FLOAT32), 0.5 * (coordinates == "tf_half_pixel_for_nn"))
    at = g.binary("mul", centres, scale)
    return g.binary("min", g.cast(round_half_away(g, at) if aligned else at, INT64), g.size_op("sub", length, 1))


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
