"""Lowering of quantised convolutions and fully connected layers."""

from dataclasses import dataclass, replace

import numpy as np

from armconv.compiler.emitter import Emitter, slabs
from armconv.compiler.registry import lowers
from armconv.compiler.rules.elementwise import emit_elementwise, emit_scalar
from armconv.compiler.rules.linear import (
    POINTWISE,
    as_image,
    geometry_of,
    geometry_part,
    has_no_products,
    packable,
    phases,
    volume_planes,
)
from armconv.compiler.rules.quantized.results import emit_requantize, is_bytes, requantized, split_factor
from armconv.compiler.rules.quantized.rounded import activated, ends_in_bytes
from armconv.graph import FLOAT32, INT32, INT64, Node, Tensor
from armconv.layers import Conv, ConvTranspose, QuantizedWeighted, Requantization, Weighted
from armconv.layers.quantized.conversion import quantization_of
from armconv.program.integer_steps import (
    Activated,
    Dequantized,
    IntegerConvolve,
    IntegerResult,
    Requantized,
    Rounding,
    Sums,
    ToBytes,
)
from armconv.program.steps import Apply, Function, Geometry, Target
from armconv.program.views import DataType, View


def _free_weights(node: Node) -> str | None:
    return None if node.inputs[1].type.is_static else "the shape of its weights is not fixed"


@lowers(QuantizedWeighted, unless=_free_weights, takes_epilogue=True)
def lower_quantized_weighted(e: Emitter, layer: QuantizedWeighted, node: Node) -> None:
    x, weights, bias, *live = node.inputs
    channels = weights.type.extents[:1]
    products = _Products(
        e,
        e.read(live[1]) if live else e.constant(quantization_of(x).zero_point, INT64),
        e.constant(quantization_of(weights).zero_points, INT64).broadcast(channels),
        packable(e, e.read(bias)) if bias.dtype.kind == "i" else e.constant(0, INT32).broadcast(channels),
    )
    result, wraps = _result(e, layer, node), x.dtype.itemsize == 1 and bias.dtype.itemsize < 8
    if wraps and is_bytes(x) and _has_short_differences(weights):
        products.emit_layer(layer.layer, e.rows(e.read(x)), e.read(weights), result)
        return
    sums = e.new(node.output.type.extents, INT64)
    products.emit_layer(layer.layer, e.read(x), e.read(weights), Sums(sums))
    _emit_result(e, emit_scalar(e, Function.IDENTITY, [sums], e.new(sums.shape, INT32)) if wraps else sums, result)


def _has_short_differences(weights: Tensor) -> bool:
    return weights.dtype.itemsize == 1 and max(map(abs, quantization_of(weights).zero_points)) < 2**8


def _result(e: Emitter, layer: QuantizedWeighted, node: Node) -> IntegerResult:
    x, weights, bias, *live = node.inputs
    if isinstance(layer.output, Requantization):
        factors = layer.factors(quantization_of(x), quantization_of(weights))
        return requantized(e, e.write(node.output), layer.output, split_factor(factors, layer.output))
    if layer.output == "sums":
        return Sums(e.write(node.output))
    if ends_in_bytes(e.absorbed):
        return activated(e, layer, node)
    channels = weights.type.static_shape[:1]
    return Dequantized(
        e.target(node, layer.layer.activations),
        e.read(live[0]) if live else e.constant(quantization_of(x).scale, FLOAT32),
        e.constant(np.broadcast_to(quantization_of(weights).scales, channels), FLOAT32),
        e.rows(e.read(bias)) if bias.dtype.kind == "f" else e.constant(np.zeros(channels, FLOAT32)),
    )


def _emit_result(e: Emitter, sums: View, result: IntegerResult) -> None:
    """Finish sums in steps of their own, which take any type."""
    if isinstance(result, Requantized):
        emit_requantize(e, sums.broadcast(result.view.shape), result)
    elif isinstance(result, Sums):
        emit_scalar(e, Function.IDENTITY, [sums], result.view)
    elif isinstance(result, Activated):
        floats = emit_scalar(e, Function.IDENTITY, [sums], e.new(result.view.shape))
        before, after = (Apply(Function.MUL, operand=x.broadcast(floats.shape)) for x in (result.scales, result.gains))
        emit_elementwise(e, floats, Target(floats, (before, Apply(result.function, result.alpha, result.beta), after)))
        e.emit(ToBytes(floats, 1.0, result.zero_point, Rounding.HALF_EVEN, result.view))
    else:
        y = result.target
        scales = emit_scalar(e, Function.MUL, [result.scale, result.scales], e.new(result.scales.shape))
        terms = ((Function.MUL, scales), (Function.ADD, result.bias))
        links = [Apply(function, operand=operand.broadcast(y.view.shape)) for function, operand in terms]
        floats = emit_scalar(e, Function.IDENTITY, [sums], e.new(sums.shape))
        emit_elementwise(e, floats, Target(y.view, (*links, *y.epilogue)))


def _is_fused(result: IntegerResult) -> bool:
    """Whether the convolution step can finish the sums itself."""
    if not isinstance(result, Requantized):
        return True
    if result.view.type.dtype.itemsize != 1 or result.rounding is Rounding.Q15:
        return False
    limits = np.iinfo(result.view.type.dtype)
    return bool(limits.min <= result.zero_point <= limits.max)


@dataclass(frozen=True)
class _Products:
    """Emits the two-dimensional convolutions that make up one layer."""

    e: Emitter
    zero_point: View
    weight_zero_points: View
    bias: View

    def emit_layer(self, layer: Weighted, x: View, weights: View, result: IntegerResult) -> None:
        if isinstance(layer, Conv):
            self.emit(x, weights, geometry_of(layer.window, x), result)
        elif isinstance(layer, ConvTranspose):
            for taps, geometry, select in phases(layer, weights, result.views[0]):
                self.emit(x, taps, geometry, result.with_views([select(view) for view in result.views]))
        else:
            for source, *views in slabs(self.e, [x, *result.views], rank=4, keep=1):
                self.emit(source, weights.unsqueezed(1).unsqueezed(1), POINTWISE, result.with_views(views))

    def emit(self, x: View, weights: View, geometry: Geometry, result: IntegerResult) -> None:
        e = self.e
        if (is_empty := has_no_products(x, weights, result.views[0])) != 0:
            with e.unless(1 - is_empty):
                _emit_result(e, self.bias, result)
        if is_empty != 1:
            with e.unless(is_empty):
                self._emit_products(x, packable(e, weights), geometry, result)

    def _emit_products(self, x: View, weights: View, geometry: Geometry, result: IntegerResult) -> None:
        e, y = self.e, result.views[0]
        if len(geometry.kernel) <= 2 and _is_fused(result):
            x, geometry = _without_skipped_pixels(as_image(x), geometry_part(geometry, slice(2)))
            result = result.with_views([as_image(view) for view in result.views])
            operands = x, self.zero_point, as_image(weights), self.weight_zero_points, self.bias
            e.emit(IntegerConvolve(*operands, geometry, result))
        else:
            sums = e.new(y.shape, INT64 if isinstance(result, Sums) and y.type is DataType.INT64 else INT32)
            (self.emit if len(geometry.kernel) <= 2 else self._emit_volume)(x, weights, geometry, Sums(sums))
            _emit_result(e, sums, result)

    def _emit_volume(self, x: View, weights: View, geometry: Geometry, total: Sums) -> None:
        e = self.e
        emit_scalar(e, Function.IDENTITY, [self.bias], total.view)
        unbiased = replace(self, bias=e.constant(0, INT32).broadcast(self.bias.shape))
        for source, plane, rest, part in volume_planes(e, x, weights, geometry, total.view):
            sums = e.new(part.shape, part.type.dtype)
            unbiased.emit(source, plane, rest, Sums(sums))
            emit_scalar(e, Function.ADD, [part, sums], part)


def _without_skipped_pixels(x: View, geometry: Geometry) -> tuple[View, Geometry]:
    """The step copies all that lies under a block of outputs, so a strided pointwise layer gets a strided view."""
    if geometry.kernel != (1, 1) or geometry.pads != (0, 0):
        return x, geometry
    for axis, stride in enumerate(geometry.strides, 1):
        x = x.sliced(axis, slice(None, None, stride))
    return x, POINTWISE
