"""Keep values as integers: cancel conversions, or move them until they meet."""

import numpy as np

from armconv.graph import Array, Node, Quantization, Tensor
from armconv.layers import (
    Builder,
    Concat,
    Dequantize,
    Lookup,
    Pad,
    Pool,
    Quantize,
    QuantizedWeighted,
    Reinterpret,
    Resize,
    Transpose,
    Unary,
)
from armconv.layers.movement import Movement
from armconv.passes.matching import is_private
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


def dequantized_bytes(x: Tensor) -> Tensor | None:
    """The 8-bit tensor of one scale that `x` is the Dequantize of."""
    if not (x.producer and isinstance(x.producer.layer, Dequantize)):
        return None
    (source,) = x.producer.inputs
    return source if source.dtype.itemsize == 1 and source.quant and source.quant.axis is None else None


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
    layer = node.layer
    opposite = (Reinterpret,) if isinstance(layer, Reinterpret) else (Dequantize, QuantizedWeighted)
    if not (quant := node.output.quant) or quant.axis is not None or quant.scale <= 0:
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
        cells = np.broadcast_to(values, packed.type.static_shape)
        return np.asarray(node.layer.evaluate(cells, *(x.data for x in controls)))

    scales, _ = quant.arrays(packed.rank)
    channels = moved(np.arange(scales.size, dtype=np.int32).reshape(scales.shape))  # Which scale each cell has.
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
    if not (source := dequantized_bytes(x)) or not node.output.quant or node.output.quant.axis is not None:
        return Skip("the input is not a function of one 8-bit integer")
    keys, folder = Lookup.keys(source.dtype), Builder(unpack=True)
    table = g.constant(keys, quant=source.quant)
    for layer in (Dequantize(), *layers):
        table = folder.add(layer, table)
    if table.dtype == keys.dtype and np.array_equal(np.asarray(table.data), keys):
        return g.add(Reinterpret(table.quant), source)
    return g.add(Lookup(), source, table)


RULES = (drop_needless_reinterpret, rearrange_packed_constant, tabulate_function_of_integers, move_integers)
