"""Fold batch norms, scales and biases into the weights of a neighbouring layer."""

from dataclasses import dataclass

import numpy as np

from armconv import limits
from armconv.graph import UNKNOWN, Array, Node, Tensor
from armconv.layers import BatchNorm, Binary, Builder, Conv, Dense, Filter, LayerNorm, MatMul, Weighted
from armconv.passes.matching import constant_operand, op_of
from armconv.passes.rules import Outcome, Skip, rewrite

_LARGEST_CANCELLED_SUM = 16
"""A shift that is folded forward cancels only after the products. Past this, that would cost too many digits."""


@dataclass(frozen=True)
class _Affine:
    """x * scale + shift, with one float64 of each per index of the last axis."""

    x: Tensor
    scale: Array
    shift: Array

    @property
    def scales(self) -> bool:
        return bool((self.scale != 1).any())


def _affine(node: Node) -> _Affine | None:
    y = node.output
    if y.dtype.kind != "f" or not y.rank or (channels := y.shape[-1]) is UNKNOWN or channels > limits.FOLDING_GROWTH:
        return None
    with np.errstate(all="ignore"):
        terms = _batch_norm_terms(node, node.layer) if isinstance(node.layer, BatchNorm) else _binary_terms(node)
    if terms is None:
        return None
    x, scale, shift = terms
    if not (np.isfinite(scale).all() and np.isfinite(shift).all()):
        return None
    return _Affine(x, np.full(channels, scale, np.float64), np.full(channels, shift, np.float64))


def _batch_norm_terms(node: Node, layer: BatchNorm) -> tuple[Tensor, Array, Array] | None:
    parameters = [x.data.astype(np.float64) for x in node.inputs[1:] if x.data is not None]
    if len(parameters) < len(node.inputs[1:]):
        return None
    gamma, beta, mean, variance = parameters
    scale = gamma / np.sqrt(variance + layer.epsilon)
    return node.inputs[0], scale, beta - mean * scale


def _binary_terms(node: Node) -> tuple[Tensor, Array | float, Array | float] | None:
    op, (a, b) = op_of(node.output), node.inputs
    subtracted = (b, a.data) if op == "sub" and a.data is not None and b.type == node.output.type else None
    if not (match := subtracted or constant_operand(node)) or any(size != 1 for size in match[1].shape[:-1]):
        return None
    x, values = match[0], match[1].astype(np.float64).ravel()
    match op:
        case "add":
            return x, 1, values
        case "sub":
            return (x, -1, values) if subtracted else (x, 1, -values)
        case "mul":
            return x, values, 0
        case "div":
            return x, 1 / values, 0
    return None


def _scaled(weights: Array, scale: Array) -> Array | None:
    """None if a weight would overflow."""
    try:
        with np.errstate(over="raise", invalid="raise"):
            return np.asarray(weights * scale.astype(weights.dtype))
    except FloatingPointError:
        return None


@rewrite(MatMul)
def turn_matmul_into_dense(g: Builder, node: Node) -> Outcome:
    x, matrix = node.inputs
    if matrix.data is None or x.dtype.kind != "f":
        return Skip("the right operand is no constant of floats")
    if matrix.rank > x.rank or any(size != 1 for size in matrix.shape[:-2]):
        return Skip("the constant is a batch of matrices")
    weights = matrix.data.reshape(matrix.data.shape[-2:]).T
    return g.add(Dense(), x, g.constant(weights), g.constant(np.zeros(len(weights), x.dtype)))


def _fold_backward(g: Builder, node: Node, producer: Node) -> Outcome:
    """A normalisation's gamma and beta scale and shift channels just as weights and a bias do."""
    x, weights, bias, *statistics = producer.inputs
    if not (affine := _affine(node)) or affine.x is not producer.output:
        return Skip("it is not one finite scale and shift per channel")
    if isinstance(producer.layer, Weighted) and producer.layer.activations:
        return Skip("an activation lies between")
    if bias.data is None:
        return Skip("the bias is not constant")
    if affine.scales:
        if weights.data is None:
            return Skip("the weights are not constant")
        if (scaled := _scaled(weights.data, affine.scale.reshape(-1, *[1] * (weights.rank - 1)))) is None:
            return Skip("a weight would overflow")
        weights = g.constant(scaled)
    return g.add(producer.layer, x, weights, g.constant(bias.data * affine.scale + affine.shift, x.dtype), *statistics)


_SCALABLE = (Weighted, BatchNorm, LayerNorm)


@rewrite(BatchNorm, producer=_SCALABLE)
def fold_batch_norm(g: Builder, node: Node, producer: Node) -> Outcome:
    return _fold_backward(g, node, producer)


@rewrite(Binary, producer=_SCALABLE)
def fold_scale_or_bias(g: Builder, node: Node, producer: Node) -> Outcome:
    return _fold_backward(g, node, producer)


@rewrite(Weighted, producer=(BatchNorm, Binary))
def fold_into_next_layer(g: Builder, node: Node, producer: Node) -> Outcome:
    layer, (_, weights, bias) = node.layer, node.inputs
    if weights.data is None or bias.data is None or not weights.data.size or not (affine := _affine(producer)):
        return Skip("the weights, or the scale and shift per channel, are not constant")
    if len(weights.uses) > 1 and affine.scales:
        return Skip("the weights would be stored twice")
    if affine.shift.any() and not (isinstance(layer, Dense) or (isinstance(layer, Conv) and _is_unpadded(layer))):
        return Skip("the shift would also reach the padding")
    filters, depth = len(weights.data), weights.data.shape[-1]
    groups = layer.groups if isinstance(layer, Filter) else 1

    def per_filter(values: Array) -> Array:
        rows = np.repeat(values.reshape(groups, depth), filters // groups, axis=0) if groups > 1 else values
        return rows.reshape(-1, *[1] * (weights.rank - 2), depth)

    offsets, cells = bias.data, tuple(range(1, weights.rank))
    if affine.shift.any():
        terms = _scaled(weights.data, per_filter(affine.shift))
        if terms is None or not np.linalg.norm(terms.reshape(len(terms), -1), axis=1).max() <= _LARGEST_CANCELLED_SUM:
            return Skip("large terms would cancel")
        offsets = offsets + terms.sum(cells, np.float64)
    if affine.scales:
        if (scaled := _scaled(weights.data, per_filter(affine.scale))) is None:
            return Skip("a weight would overflow")
        weights = g.constant(scaled)
    return g.add(layer, affine.x, weights, g.constant(offsets, bias.dtype))


def _is_unpadded(layer: Conv) -> bool:
    window = layer.window
    if window.padding != "explicit":
        return max(window.extents) == 1
    return window.rounding == "floor" and not np.any(window.pads)


RULES = (turn_matmul_into_dense, fold_batch_norm, fold_scale_or_bias, fold_into_next_layer)
