"""Resize and its predecessor, Upsample."""

from dataclasses import replace
from typing import Literal

import numpy as np

from armconv.errors import ModelError, ShapeError, UnsupportedError
from armconv.graph import FLOAT32, Tensor
from armconv.graph.shapes import is_static, normalize_axes
from armconv.layers import Builder, Resize
from armconv.layers.resize import Coordinates, Nearest
from armconv.parsers.onnx.operands import constant_ints
from armconv.parsers.onnx.registry import Ints, onnx_op


def _resize(g: Builder, layer: Resize, x: Tensor, target: Tensor) -> Tensor:
    """Leaves out the axes that are known to keep their size."""
    if not target.type.admits((len(layer.axes),)):
        raise ShapeError(f"resizing {len(layer.axes)} axes takes as many sizes or scales, not {target.type}")
    if target.type.is_static:
        same = [1 if target.dtype.kind == "f" else x.shape[axis] for axis in layer.axes]
        changed = [i for i, amount in enumerate(target.known_values()) if amount != same[i] or not is_static([amount])]
        if not changed:
            return x
        layer, target = replace(layer, axes=tuple(layer.axes[i] for i in changed)), g.gather(target, np.array(changed))
    if layer.mode == "nearest" or x.dtype.kind == "f":
        return g.add(layer, x, target)
    if x.dtype.kind == "b" or x.dtype.itemsize > 2:
        raise UnsupportedError(f"interpolation of {x.dtype}")
    limits, y = np.iinfo(x.dtype), g.add(layer, g.cast(x, FLOAT32), target)
    return g.cast(g.unary("clip", g.unary("round", y), limits.min, limits.max), x.dtype)


@onnx_op("Upsample", since=7)
def import_upsample(g: Builder, x: Tensor, scales: Tensor, *, mode: Literal["nearest", "linear"] = "nearest") -> Tensor:
    return _resize(g, Resize(tuple(range(x.rank)), mode, "asymmetric", "floor"), x, g.cast(scales, FLOAT32))


@onnx_op("Resize", since=10)
def import_resize_10(
    g: Builder, x: Tensor, scales: Tensor, *, mode: Literal["nearest", "linear"] = "nearest"
) -> Tensor:
    if mode == "nearest":  # The opset does not say how to round; ONNX Runtime rounds up on the axes that shrink.
        shrinking = g.binary("min", g.cast(scales, FLOAT32), 1)
        x = _resize(g, Resize(tuple(range(x.rank)), mode, "asymmetric", "ceil"), x, shrinking)
        scales = g.binary("max", scales, 1)
    return import_upsample(g, x, scales, mode=mode)


@onnx_op("Resize", since=11)
def import_resize(
    g: Builder,
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: bool = False,
    axes: Ints = (),
    coordinate_transformation_mode: Coordinates = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: bool = False,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    nearest_mode: Nearest = "round_prefer_floor",
) -> Tensor:
    """`roi` and `extrapolation_value` belong to tf_crop_and_resize, which is refused."""
    axes = normalize_axes(axes or range(x.rank), x.rank)
    layer = Resize(axes, mode, coordinate_transformation_mode, nearest_mode, cubic_coeff_a, exclude_outside, antialias)
    if sizes and sizes.type.size != 0:
        if keep_aspect_ratio_policy != "stretch":
            sizes = _proportional(g, x, axes, sizes, fit_inside=keep_aspect_ratio_policy == "not_larger")
        return _resize(g, layer, x, g.vector(sizes))
    if scales is None:
        raise ModelError("either scales or sizes must be given")
    return _resize(g, layer, x, g.cast(scales, FLOAT32))


def _proportional(g: Builder, x: Tensor, axes: Ints, sizes: Tensor, *, fit_inside: bool) -> Tensor:
    """The sizes that keep the aspect ratio. Positions follow the scale, so rounded sizes would not do."""
    wanted, present = constant_ints(sizes, "sizes with keep_aspect_ratio_policy"), [x.shape[axis] for axis in axes]
    if not is_static(present) or len(wanted) != len(axes) or 0 in present:
        raise UnsupportedError("keep_aspect_ratio_policy on an input whose size is not fixed")
    scale = (min if fit_inside else max)(np.divide(wanted, present))
    exact = scale * np.array(present)
    if not np.allclose(exact, np.rint(exact), rtol=1e-9):
        raise UnsupportedError("keep_aspect_ratio_policy with a scale that gives a fractional size")
    return g.vector(np.rint(exact).astype(int).tolist())
