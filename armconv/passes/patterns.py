"""Recognise activations and normalisations that an exporter spelled out in arithmetic."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.polynomial import polynomial

from armconv import limits
from armconv.graph import UNKNOWN, Array, DType, Node, Tensor
from armconv.layers import RELU6, Binary, Builder, LayerNorm, Reduce, Unary, UnaryOp
from armconv.passes.matching import is_private, op_of, scalar_operand
from armconv.passes.rules import Outcome, Skip, rewrite

_DEEPEST_PRODUCT = 2
_DEEPEST_POLYNOMIAL = 6
_TANH_SLOPE = math.sqrt(2 / math.pi)

# name(x) = factor * x * (offset + gate(polynomial(x))), by rows of (name, factor, offset, gate, coefficients).
_GATED: Sequence[tuple[UnaryOp, float, float, Unary, Sequence[float]]] = (
    ("silu", 1, 0, Unary("sigmoid"), (0, 1)),
    ("hard_swish", 1, 0, Unary("hard_sigmoid", 1 / 6, 0.5), (0, 1)),
    ("hard_swish", 1 / 6, 0, RELU6, (3, 1)),
    ("gelu", 0.5, 1, Unary("erf"), (0, math.sqrt(0.5))),
    ("gelu_tanh", 0.5, 1, Unary("tanh"), (0, _TANH_SLOPE, 0, _TANH_SLOPE * 0.044715)),
)


def _near(found: Sequence[float], expected: Sequence[float], dtype: DType) -> bool:
    """Equal but for the rounding of constants to `dtype`."""
    return len(found) == len(expected) and np.allclose(found, expected, rtol=np.finfo(dtype).resolution, atol=0)


def _inputs(tensor: Tensor, op: str) -> Sequence[Tensor]:
    """The inputs of the `op` that produces a tensor that may be fused away; otherwise none."""
    return tensor.producer.inputs if tensor.producer and op_of(tensor) == op and is_private(tensor) else ()


def _with_scalar(tensor: Tensor, op: str) -> tuple[Tensor, float] | None:
    return scalar_operand(tensor.producer) if tensor.producer and _inputs(tensor, op) else None


def clip_of_clip(first: Unary, second: Unary) -> Unary:
    bounds = (min(first.alpha, first.beta), first.beta)
    return Unary("clip", *(min(max(bound, second.alpha), second.beta) for bound in bounds))


@rewrite(Binary)
def simplify_scalar_operation(g: Builder, node: Node) -> Outcome:
    op = node.layer_as(Binary).op
    if op not in ("min", "max", "prelu", "pow") or not (match := scalar_operand(node)):
        return Skip("it has no simpler form")
    x, value = match
    if op == "pow":
        return g.binary("mul", x, x) if value == 2 else Skip("it is no square")
    if op == "prelu":
        return g.unary("leaky_relu", x, value)
    return g.unary("clip", x, *((value, math.inf) if op == "max" else (-math.inf, value)))


@rewrite(Unary, producer=Unary)
def merge_clips(g: Builder, node: Node, inner: Node) -> Outcome:
    first, second = inner.layer_as(Unary), node.layer_as(Unary)
    if first.op != "clip" or second.op != "clip" or node.output.dtype.kind != "f":
        return Skip("these are not two clips of floats")
    return g.add(clip_of_clip(first, second), inner.inputs[0])


def _factors(node: Node, depth: int = 0) -> tuple[float, list[Tensor]]:
    """A tree of products, or of quotients by numbers, as one number and the other factors."""
    op, coefficient, operands = op_of(node.output), 1.0, node.inputs
    if (match := scalar_operand(node)) and match[1] != 0:
        x, number = match
        coefficient, operands = (number if op == "mul" else 1 / number), [x]
    elif op == "div":
        return 1, [node.output]
    factors = []
    for x in operands:
        if x.producer and op_of(x) in ("mul", "div") and is_private(x) and depth < _DEEPEST_PRODUCT:
            number, inner = _factors(x.producer, depth + 1)
            coefficient *= number
            factors += inner
        else:
            factors.append(x)
    return coefficient, factors


def _polynomial(y: Tensor, x: Tensor, depth: int = 0) -> Array | None:
    """The coefficients of `y` as a polynomial in `x`, lowest power first."""
    if y is x:
        return np.array([0.0, 1.0])
    if y.data is not None:
        return y.data.astype(np.float64).ravel() if y.data.size == 1 and y.rank <= len(x.type.dims or ()) else None
    op = op_of(y)
    if op not in ("add", "mul", "div", "pow") or depth == _DEEPEST_POLYNOMIAL or not (operands := _inputs(y, op)):
        return None
    a, b = (_polynomial(operand, x, depth + 1) for operand in operands)
    if a is None or b is None or not np.isfinite([*a, *b]).all():
        return None
    if op in ("add", "mul"):
        return np.asarray((polynomial.polyadd if op == "add" else polynomial.polymul)(a, b))
    if op == "pow":
        return np.asarray(polynomial.polypow(a, 3)) if b.tolist() == [3] else None
    return np.asarray(a / b) if len(b) == 1 and b[0] else None


@rewrite(Binary)
def fuse_gated_activation(g: Builder, node: Node) -> Outcome:
    if op_of(node.output) not in ("mul", "div") or node.output.dtype.kind != "f":
        return Skip("it is no product of floats")
    coefficient, factors = _factors(node)
    if len(factors) != 2:
        return Skip("it is no product of two tensors")
    for x, other in (factors, factors[::-1]):
        gated, offset = _with_scalar(other, "add") or (other, 0)
        if not (gated.producer and isinstance(gate := gated.producer.layer, Unary) and is_private(gated)):
            continue
        if (powers := _polynomial(gated.producer.inputs[0], x)) is None:
            continue
        found = [coefficient, offset, gate.alpha, gate.beta, *powers]
        for name, factor, shift, function, terms in _GATED:
            expected = [factor, shift, function.alpha, function.beta, *terms]
            if gate.op == function.op and _near(found, expected, x.dtype):
                return g.unary(name, x)
    return Skip("the gate or its constants are not those of an activation")


@rewrite((Binary, Unary))
def fuse_hard_sigmoid(g: Builder, node: Node) -> Outcome:
    """clip(slope * x + top / 2, 0, top) / top, where no division is written if top is 1."""
    clipped, factor = node.output, 1.0
    if op_of(clipped) in ("mul", "div"):
        factor, (clipped, *others) = _factors(node)
        if others or not is_private(clipped):
            return Skip("it does not scale one tensor of its own")
    if not (clip := clipped.producer) or op_of(clipped) != "clip" or not (match := _with_scalar(clip.inputs[0], "add")):
        return Skip("no sum is clipped")
    (ramp, offset), bounds = match, clip.layer_as(Unary)
    if factor < 0 or not _near([bounds.alpha, bounds.beta * factor, offset * factor], [0, 1, 0.5], ramp.dtype):
        return Skip("the constants are not those of a hard sigmoid")
    x, slope = _with_scalar(ramp, "mul") or (ramp, 1)
    return g.unary("hard_sigmoid", x, slope * factor, 0.5)


def _averaged(mean: Tensor) -> Tensor | None:
    """The tensor of which `mean` is the mean along the last axis."""
    if not (node := mean.producer) or not isinstance(layer := node.layer, Reduce) or layer.op != "mean":
        return None
    return node.inputs[0] if layer.axes in ((-1,), (mean.rank - 1,)) else None


def _squared(square: Tensor | None) -> Tensor | None:
    operands = _inputs(square, "mul") if square else ()
    return operands[0] if operands and operands[0] is operands[1] else None


def _centered(deviation: Tensor) -> Tensor | None:
    """x, for x - mean(x)."""
    if not deviation.producer or op_of(deviation) != "sub":
        return None
    x, mean = deviation.producer.inputs
    return x if _averaged(mean) is x else None


def _over_root(node: Node) -> tuple[Tensor, Tensor] | None:
    """(a, b) for any spelling of a / sqrt(b)."""
    a, b = node.inputs
    if op_of(node.output) == "div":
        return (a, root[0]) if (root := _inputs(b, "sqrt")) else None
    if op_of(node.output) != "mul":
        return None
    for x, inverse in ((a, b), (b, a)):
        if (power := _with_scalar(inverse, "pow")) and power[1] == -0.5:
            return x, power[0]
        if (quotient := _inputs(inverse, "div")) and (root := _inputs(quotient[1], "sqrt")):
            one = quotient[0].data
            if one is not None and one.size == 1 and one.ndim <= x.rank and one.item() == 1:
                return x, root[0]
    return None


@rewrite(Binary)
def fuse_layer_norm(g: Builder, node: Node) -> Outcome:
    """The scale and bias that follow are folded in like any others."""
    if not (quotient := _over_root(node)) or not (match := _with_scalar(quotient[1], "add")):
        return Skip("nothing is divided by the root of a sum")
    deviation, (variance, epsilon) = quotient[0], match
    x = _centered(deviation)
    if moments := _inputs(variance, "sub"):  # mean(x * x) - mean(x) * mean(x)
        mean = _squared(moments[1])
        matches = x and mean and _averaged(mean) is x and _squared(_averaged(moments[0])) is x
    else:
        matches = _squared(_averaged(variance)) is deviation
    if not matches or not is_private(variance):
        return Skip("the divisor is not the spread of the same tensor along its last axis")
    if (channels := deviation.shape[-1]) is UNKNOWN or channels > limits.FOLDING_GROWTH:
        return Skip("the number of channels is unknown, or too large to store a scale for each")
    gamma, beta = (g.constant(np.full(channels, value, deviation.dtype)) for value in (1, 0))
    return g.add(LayerNorm(epsilon, centered=x is not None), x or deviation, gamma, beta)


RULES = (simplify_scalar_operation, merge_clips, fuse_gated_activation, fuse_hard_sigmoid, fuse_layer_norm)
