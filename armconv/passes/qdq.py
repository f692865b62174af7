"""Keep values as integers: cancel conversions, and turn the float layers between them into integer ones."""

from dataclasses import replace

import numpy as np

from armconv.graph import FLOAT32, INT32, Array, Node, Quantization, Tensor
from armconv.layers import (
    Binary,
    Builder,
    Cast,
    Concat,
    Dense,
    Dequantize,
    Lookup,
    MatMul,
    Pad,
    Pool,
    Quantize,
    QuantizedBinary,
    QuantizedWeighted,
    Reinterpret,
    Requantization,
    Resize,
    Transpose,
    Unary,
    Weighted,
)
from armconv.layers.movement import Movement
from armconv.layers.quant_conversion import centered, quantization_of
from armconv.passes.fusion import fold_pad_into_conv, fuse_activation
from armconv.passes.matching import is_fixed, is_private
from armconv.passes.rules import Outcome, Skip, rewrite

LONGEST_MOVE = 8
"""How many layers of data movement a conversion is followed through."""


def _moved_inputs(x: Tensor) -> list[Tensor]:
    """The leading inputs whose elements the producer of `x` only picks, so that it works on integers too."""
    if not (node := x.producer):
        return []
    match node.layer:
        case Movement() | Pool(op="max") | Resize(mode="nearest") | Pad():
            return node.inputs[:1]
        case Concat():
            return node.inputs
    return []


def _integers(x: Tensor) -> Tensor | None:
    """The 8-bit tensor of one scale that `x` is the Dequantize of."""
    if not (x.producer and isinstance(x.producer.layer, Dequantize)):
        return None
    (source,) = x.producer.inputs
    return source if source.dtype.itemsize == 1 and source.quant and source.quant.axis is None else None


def _requantization(layer: Quantize, activations: tuple[Unary, ...]) -> Requantization | None:
    """The activations and then `layer` as the end of an integer layer, if they can be."""
    if layer.dtype.itemsize != 1 or layer.quant.axis is not None or layer.rounding != "half_even":
        return None
    if not layer.quant.scale > 0:  # A clip would not stay a clamp.
        return None
    output = Requantization(layer.dtype, layer.quant, "half_even")
    for activation in activations:
        if activation.op != "clip":
            return None
        output = output.clipped(activation.alpha, activation.beta)
    return output


@rewrite(Reinterpret)
def drop_needless_reinterpret(g: Builder, node: Node) -> Outcome:
    (x,) = node.inputs
    if x.quant == node.output.quant:
        return x
    if x.producer and isinstance(x.producer.layer, Reinterpret):
        return g.add(node.layer, *x.producer.inputs)
    return Skip("it changes the quantisation")


@rewrite((Quantize, Reinterpret))
def move_integers(g: Builder, node: Node) -> Outcome:
    """Convert before data movement instead of after it, where that meets the layer that left the integers."""
    layer, opposite = (
        node.layer,
        (Reinterpret,) if isinstance(node.layer, Reinterpret) else (Dequantize, QuantizedWeighted),
    )
    if not (quant := node.output.quant) or quant.axis is not None or min(quant.scales) <= 0:
        return Skip("the conversion depends on position, or does not keep order")

    def pays(x: Tensor, depth: int) -> bool:
        if x.producer and isinstance(x.producer.layer, opposite):
            return depth > 0
        return depth < LONGEST_MOVE and is_private(x) and any(pays(part, depth + 1) for part in _moved_inputs(x))

    def converted(x: Tensor, depth: int) -> Tensor:
        if not (x.producer and (parts := _moved_inputs(x)) and pays(x, depth)):
            return g.add(layer, x)
        others = x.producer.inputs[len(parts) :]
        if isinstance(x.producer.layer, Pad):
            others[-1] = g.add(layer, others[-1])
        return g.add(x.producer.layer, *(converted(part, depth + 1) for part in parts), *others)

    return converted(node.inputs[0], 0) if pays(node.inputs[0], 0) else Skip("no integers come before")


@rewrite(Movement, producer=Dequantize, shared=True)
def rearrange_packed_constant(g: Builder, node: Node, dequantize: Node) -> Outcome:
    (packed,), controls = dequantize.inputs, node.inputs[1:]
    if packed.data is None or not (quant := packed.quant) or any(x.data is None for x in controls):
        return Skip("it is not constant")
    if isinstance(node.layer, Transpose) or quant.axis is None:
        return g.add(Dequantize(), g.add(node.layer, packed, *controls))

    def moved(values: Array) -> Array:
        return np.asarray(
            node.layer.evaluate(np.broadcast_to(values, packed.type.static_shape), *(x.data for x in controls))
        )

    channels = moved(np.arange(len(quant.scales), dtype=np.int32).reshape(quant.arrays(packed.rank)[0].shape))
    for axis in range(channels.ndim if channels.size else 0):
        rows = np.moveaxis(channels, axis, 0).reshape(channels.shape[axis], -1)
        if (rows == rows[:, :1]).all():
            quant = Quantization.of(np.take(quant.scales, rows[:, 0]), np.take(quant.zero_points, rows[:, 0]), axis)
            return g.add(Dequantize(), g.constant(moved(packed.data), quant=quant))
    return Skip("the scales would not lie along one axis")


@rewrite(Quantize)
def tabulate_function_of_integers(g: Builder, node: Node) -> Outcome:
    """Dequantize, any unary layers and Quantize are one table, which is dropped if it changes nothing."""
    layers, (x,) = [node.layer], node.inputs
    while x.producer and isinstance(x.producer.layer, Unary) and len(layers) < LONGEST_MOVE:
        layers.insert(0, x.producer.layer)
        (x,) = x.producer.inputs
    if not (source := _integers(x)) or not node.output.quant or node.output.quant.axis is not None:
        return Skip("the input is not a function of one 8-bit integer")
    keys, folder = Lookup.keys(source.dtype), Builder(unpack=True)
    table = g.constant(keys, quant=source.quant)
    for layer in (Dequantize(), *layers):
        table = folder.add(layer, table)
    if table.dtype == keys.dtype and np.array_equal(np.asarray(table.data), keys):
        return g.add(Reinterpret(table.quant), source)
    return g.add(Lookup(), source, table)


def _integer_input(g: Builder, x: Tensor, depth: int = 0) -> Tensor | None:
    """Like `_integers`, also through data movement, which is then done on the integers."""
    if depth < LONGEST_MOVE and x.producer and isinstance(x.producer.layer, Movement):
        source = _integer_input(g, x.producer.inputs[0], depth + 1)
        return source and g.add(x.producer.layer, source, *x.producer.inputs[1:])
    return _integers(x)


def _fixed_values(x: Tensor) -> Array:
    return np.asarray(Builder(unpack=True).add(x.producer.layer, *x.producer.inputs).data if x.producer else x.data)


def _integer_layer(g: Builder, layer: Weighted, x: Tensor, weights: Tensor, bias: Array) -> Outcome:
    """`x` is float and `weights` are packed."""
    if not weights.quant or weights.dtype.itemsize != 1 or weights.quant.axis not in (None, 0):
        return Skip("the weights are not 8-bit, with at most a scale per output channel")
    if not (source := _integer_input(g, x)):
        return Skip("the input is not dequantised from 8 bits")
    return g.add(QuantizedWeighted(layer, "float"), source, weights, _bias(g, bias, source, weights))


def _bias(g: Builder, bias: Array, x: Tensor, weights: Tensor) -> Tensor:
    """As int32 if it is a whole number of steps of the sums, but for float32 rounding, and no sum can overflow."""
    if weights.data is None or not x.quant:
        return g.constant(bias)
    quant = quantization_of(weights)
    taps, (low, high) = centered(weights.data, quant), centered(Lookup.keys(x.dtype)[[0, -1]], x.quant)
    up, down = (part(taps, 0).sum(axis=tuple(range(1, taps.ndim))) for part in (np.maximum, np.minimum))
    lowest, highest = low * up + high * down, high * up + low * down
    with np.errstate(all="ignore"):
        steps = bias / QuantizedWeighted.scales(x.quant, quant).astype(np.float64)
        fits = np.all((steps + lowest > -(2**31)) & (steps + highest < 2**31 - 1))
    whole = fits and np.allclose(steps, np.rint(steps), rtol=2**-21, atol=0)
    return g.constant(np.rint(steps), INT32) if whole else g.constant(bias)


@rewrite((Weighted, MatMul))
def compute_products_on_integers(g: Builder, node: Node) -> Outcome:
    x, weights, *bias = node.inputs
    if not (weights.producer and all(map(is_fixed, (weights, *bias)))):
        return Skip("the weights are not packed constants, or the bias is not constant")
    (packed,) = weights.producer.inputs
    if isinstance(node.layer, Weighted):
        return _integer_layer(g, node.layer, x, packed, _fixed_values(*bias))
    if packed.rank != 2:
        return Skip("there are several matrices")
    return _integer_layer(g, Dense(), x, g.transpose(packed, (1, 0)), np.zeros(packed.type.static_shape[1], FLOAT32))


@rewrite(Quantize, producer=QuantizedWeighted)
def requantise_in_integer_layer(g: Builder, node: Node, product: Node) -> Outcome:
    layer, (_, _, bias, *live) = product.layer_as(QuantizedWeighted), product.inputs
    if live or bias.dtype.kind != "i":
        return Skip("the scale or the bias needs floats")
    if not (output := _requantization(node.layer_as(Quantize), layer.layer.activations)):
        return Skip("the activations or the quantisation need floats")
    return g.add(QuantizedWeighted(replace(layer.layer, activations=()), output), *product.inputs)


@rewrite(Quantize, producer=(Binary, Unary))
def compute_arithmetic_on_integers(g: Builder, node: Node, producer: Node) -> Outcome:
    activations: tuple[Unary, ...] = ()
    if isinstance(producer.layer, Unary) and is_private(x := producer.inputs[0]) and x.producer:
        activations, producer = (producer.layer,), x.producer
    if not isinstance(layer := producer.layer, Binary) or not (
        layer.op == "add" or layer.op == "sub" or layer.op == "mul"
    ):
        return Skip("there is no such integer layer")
    a, b = map(_integers, producer.inputs)
    if not (a and b and a.dtype == b.dtype and (output := _requantization(node.layer_as(Quantize), activations))):
        return Skip("the operands or the result need floats")
    return g.add(QuantizedBinary(layer.op, output), a, b)


def _is_unit(quant: Quantization | None) -> bool:
    return quant is None or set(quant.scales) == {1.0}


@rewrite(Cast, producer=QuantizedWeighted)
def give_sums_as_floats(g: Builder, node: Node, product: Node) -> Outcome:
    layer, (x, weights, _, *live) = product.layer_as(QuantizedWeighted), product.inputs
    if layer.output != "sums" or node.output.dtype != FLOAT32:
        return Skip("it is not a cast of the sums to float32")
    if not (_is_unit(x.quant) and _is_unit(weights.quant)) or (live and live[0].data != 1):
        return Skip("a float output would be scaled")
    return g.add(replace(layer, output="float"), *product.inputs)


def _per_channel(values: Array, result: Tensor) -> Array | None:
    """`values` as one per channel of `result`, if they vary along no other axis and do not enlarge it."""
    channels = result.shape[-1]
    if values.ndim > result.rank or values.shape[:-1] != (1,) * (values.ndim - 1) or values.size not in (1, channels):
        return None
    return np.broadcast_to(values.ravel(), channels) if isinstance(channels, int) else None


@rewrite(Binary, producer=QuantizedWeighted)
def fold_scale_or_bias_into_integer_layer(g: Builder, node: Node, product: Node) -> Outcome:
    """Dynamic quantisation multiplies the sums by (run-time scale * scales of the weights), then adds a bias."""
    layer, (x, weights, bias, *live) = product.layer_as(QuantizedWeighted), product.inputs
    if layer.output != "float" or layer.layer.activations or bias.data is None or bias.data.any():
        return Skip("the output is not a bare product")
    if product.output.type.dims is None:
        return Skip("the channel axis is unknown")
    op, other = node.layer_as(Binary).op, node.inputs[node.inputs[0] is product.output]
    quant = quantization_of(weights)
    if op == "add" and is_fixed(other):
        if (values := _per_channel(_fixed_values(other), product.output)) is None:
            return Skip("the constant is not one per channel")
        return g.add(layer, x, weights, _bias(g, values, x, weights), *live)
    if op != "mul" or not live or live[0].data != 1 or not _is_unit(weights.quant):
        return Skip("it is not the first scaling of the sums")
    scale, factors = _split_scale(other)
    if (
        scale.type.size != 1
        or (values := _per_channel(factors, product.output)) is None
        or scale.rank > product.output.rank
    ):
        return Skip("the factor is not a scalar times a constant per channel")
    weights = g.add(Reinterpret(Quantization.of(values, quant.zero_points, 0)), weights)
    return g.add(layer, x, weights, bias, g.reshape(scale, []) if scale.rank else scale, live[1])


def _split_scale(factor: Tensor) -> tuple[Tensor, Array]:
    """A run-time tensor and a constant whose product is `factor`."""
    if (node := factor.producer) and node.layer == Binary("mul"):
        for scale, constant in (node.inputs, node.inputs[::-1]):
            if constant.data is not None:
                return scale, constant.data
    return factor, np.ones((), FLOAT32)


QDQ_RULES = (
    drop_needless_reinterpret,
    rearrange_packed_constant,
    tabulate_function_of_integers,
    move_integers,
    fold_pad_into_conv,
    compute_products_on_integers,
    fuse_activation,
    requantise_in_integer_layer,
    compute_arithmetic_on_integers,
    give_sums_as_floats,
    fold_scale_or_bias_into_integer_layer,
)
