"""Questions that rules ask about nodes and tensors."""

from collections.abc import Sequence

from armconv.graph import Array, Node, Tensor
from armconv.layers import (
    Binary,
    Cast,
    Dequantize,
    Lookup,
    Quantize,
    QuantizedBinary,
    Reinterpret,
    Rescale,
    Select,
    ShapeOf,
    Unary,
)


def elementwise_operands(node: Node) -> Sequence[Tensor]:
    """The leading inputs that the node broadcasts and maps element by element, whatever their layout.

    Listing a layer here lets transposes and shape readers pass through it.
    """
    match node.layer:
        case Unary() | Binary() | Select() | Cast() | QuantizedBinary() | Dequantize():
            return node.inputs
        case Quantize(quant=quant) | Reinterpret(quant=quant) if quant is None or quant.axis is None:
            return node.inputs
        case Lookup() | Rescale(factors=[_]):
            return node.inputs[:1]
    return ()


def shape_source(node: Node) -> Tensor | None:
    """The operand of an element-wise node that is sure to have the shape of the result."""
    variables = {x for x in elementwise_operands(node) if x.data is None}
    if len(variables) != 1:
        return None
    (x,) = variables
    ranked = x.type.dims is not None or len(node.inputs) == 1
    return x if ranked and x.type.dims == node.output.type.dims else None


def is_private(tensor: Tensor) -> bool:
    """Whether the tensor may be fused away: it is no output, and its values have one use."""
    if tensor.output_names:
        return False
    readers = (node for node, _ in tensor.uses if not isinstance(node.layer, ShapeOf))
    return next(readers, None) is not None and next(readers, None) is None


def is_fixed(tensor: Tensor) -> bool:
    """Whether the tensor is a constant, be it a packed one."""
    if (node := tensor.producer) and node.layer.compact:
        return all(x.data is not None for x in node.inputs)
    return tensor.data is not None


def constant_operand(node: Node) -> tuple[Tensor, Array] | None:
    """(x, c) for a Binary that is `x op c`, or `c op x` if it commutes, where c leaves the shape of x alone."""
    x, constant = node.inputs
    if x.data is not None and isinstance(node.layer, Binary) and node.layer.commutes:
        x, constant = constant, x
    if constant.data is None or x.type.dims != node.output.type.dims or (x.type.dims is None and constant.rank):
        return None
    return x, constant.data
