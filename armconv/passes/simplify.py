"""Remove layers that do nothing, and shorten shape arithmetic. Every pass includes these rules."""

import math

import numpy as np

from armconv.graph import UNKNOWN, Node
from armconv.graph.shapes import normalize_axes
from armconv.layers import (
    Binary,
    Builder,
    Cast,
    Concat,
    Expand,
    Pad,
    Reduce,
    Reshape,
    ShapeOf,
    Slice,
    Squeeze,
    Transpose,
    Unary,
    Unsqueeze,
)
from armconv.passes.matching import constant_operand, shape_source, value_readers
from armconv.passes.rules import Outcome, Skip, rewrite
from armconv.passes.sizes import constant_target, reshape_like

RESHAPES = (Reshape, Squeeze, Unsqueeze)

_NEUTRAL_OPERANDS = {"add": 0, "sub": 0, "mul": 1, "div": 1, "pow": 1}
_PAST_ANY_AXIS = 2**31 - 1


@rewrite((*RESHAPES, Binary, Cast, Concat, Expand, Pad, Reduce, Slice, Transpose, Unary))
def remove_identity(g: Builder, node: Node) -> Outcome:
    match = constant_operand(node) if isinstance(node.layer, Binary) else None
    x = match[0] if match else node.inputs[0]
    return x if x.type == node.output.type and _changes_nothing(node) else Skip("it has an effect")


def _changes_nothing(node: Node) -> bool:
    """For a node whose type equals that of its input, though unknown sizes may differ."""
    x, *controls = node.inputs
    match layer := node.layer:
        case Binary() if layer.op in _NEUTRAL_OPERANDS:
            match = constant_operand(node)
            return match is not None and bool((match[1] == _NEUTRAL_OPERANDS[layer.op]).all())
        case Unary():
            return layer == Unary("clip", -math.inf, math.inf)
        case Reshape():
            return x.type.is_static or constant_target(x, node.output) is not None
        case Expand():
            return x.type.is_static or (x.type.dims is not None and controls[0].data is not None)
        case Pad():
            return controls[0].data is not None and not controls[0].data.any()
        case Reduce():
            return all(x.shape[axis] == 1 for axis in layer.axes)
        case Slice():
            return set(layer.steps) <= {1} and (x.type.is_static or _spans_unknown_axes(node, layer))
        case Transpose():
            return list(layer.permutation) == sorted(layer.permutation)
    return isinstance(layer, Cast) or (isinstance(layer, Concat) and not controls)


def _spans_unknown_axes(node: Node, layer: Slice) -> bool:
    x, starts, ends = node.inputs
    if starts.data is None or ends.data is None:
        return False
    bounds = zip(normalize_axes(layer.axes, x.rank), starts.data.flat, ends.data.flat, strict=True)
    return all(x.shape[axis] is not UNKNOWN or (start == 0 and end >= _PAST_ANY_AXIS) for axis, start, end in bounds)


@rewrite(Concat)
def drop_empty_parts(g: Builder, node: Node) -> Outcome:
    parts = [x for x in node.inputs if x.shape[node.layer_as(Concat).axis] != 0]
    return g.add(node.layer, *parts) if 0 < len(parts) < len(node.inputs) else Skip("all parts or none have cells")


@rewrite(Reshape)
def fix_reshape_target(g: Builder, node: Node) -> Outcome:
    x, shape = node.inputs
    if shape.partial is None:
        return Skip("the target is constant already, or does not follow from shapes")
    return reshape_like(g, x, node.output) or Skip("several sizes are neither known nor copied")


@rewrite(RESHAPES, producer=RESHAPES, shared=True)
def merge_reshapes(g: Builder, node: Node, inner: Node) -> Outcome:
    if any(shape.data is None and shape.partial is None for shape in (*node.inputs[1:], *inner.inputs[1:])):
        return Skip("a run supplies a target, and must be told if it does not fit")
    return reshape_like(g, inner.inputs[0], node.output) or Skip("several sizes are neither known nor copied")


@rewrite(ShapeOf)
def read_shape_earlier(g: Builder, node: Node) -> Outcome:
    """Do not compute a tensor only to learn its shape."""
    (x,) = node.inputs
    if not (producer := x.producer) or x.output_names or next(value_readers(x), None):
        return Skip("the tensor is needed anyway")
    if source := shape_source(producer):
        return g.add(ShapeOf(), source)
    if isinstance(producer.layer, Transpose):
        return g.gather(g.add(ShapeOf(), producer.inputs[0]), np.array(producer.layer.permutation))
    if isinstance(producer.layer, Pad) and (widths := producer.inputs[1].data) is not None:
        return g.binary("add", g.add(ShapeOf(), producer.inputs[0]), widths.reshape(-1, 2).sum(axis=1))
    return Skip("the shape does not follow simply from an earlier one")


RULES = (remove_identity, drop_empty_parts, fix_reshape_target, merge_reshapes, read_shape_earlier)
