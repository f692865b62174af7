"""Reductions and normalisations."""

import math
from typing import Any

from armconv.errors import UnsupportedError
from armconv.graph import Tensor
from armconv.layers import BatchNorm, Builder, LocalResponseNorm, Pool, ReduceOp, Softmax, TopK, Window
from armconv.parsers.armnn.elementwise import scaled
from armconv.parsers.armnn.layouts import channels_last, in_layout, is_planar
from armconv.parsers.armnn.registry import Site, constant, reads, real
from armconv.serializer.armnn import schema
from armconv.serializer.armnn.enums import (
    ArgMinMaxFunction,
    NormalizationAlgorithmChannel,
    NormalizationAlgorithmMethod,
)


@reads(schema.Mean, schema.Reduce)
def reduce(g: Builder, site: Site[Any], x: Tensor) -> Tensor:
    descriptor = site.layer.descriptor
    op: ReduceOp = "mean" if isinstance(site.layer, schema.Mean) else descriptor.reduce_operation.name.lower()
    return g.reduce(op, x, sorted(set(descriptor.axis)) or range(x.rank), keep=descriptor.keep_dims)


@reads(schema.ArgMinMax)
def arg_min_max(g: Builder, site: Site[schema.ArgMinMax], x: Tensor) -> Tensor:
    axis, largest = site.layer.descriptor.axis, site.layer.descriptor.arg_min_max_function == ArgMinMaxFunction.MAX
    _, indices = g.add_many(TopK(axis, largest), x, g.vector([1]))
    return g.cast(g.squeeze(indices, [axis]), site.outputs[0].dtype)


@reads(schema.Softmax, schema.LogSoftmax)
def softmax(g: Builder, site: Site[schema.Softmax | schema.LogSoftmax], x: Tensor) -> Tensor:
    descriptor = site.layer.descriptor
    return g.add(Softmax(descriptor.axis, isinstance(site.layer, schema.LogSoftmax)), scaled(g, x, descriptor.beta))


@reads(schema.BatchNormalization)
def batch_normalization(g: Builder, site: Site[schema.BatchNormalization], x: Tensor) -> Tensor:
    layer, descriptor = site.layer, site.layer.descriptor
    statistics = (real(g, constant(g, stored)) for stored in (layer.gamma, layer.beta, layer.mean, layer.variance))
    return in_layout(g, g.add(BatchNorm(descriptor.eps), channels_last(g, x, descriptor), *statistics), descriptor)


@reads(schema.InstanceNormalization)
def instance_normalization(g: Builder, site: Site[schema.InstanceNormalization], x: Tensor) -> Tensor:
    descriptor = site.layer.descriptor
    x = channels_last(g, x, descriptor)
    x = g.binary("sub", x, g.reduce("mean", x, [1, 2]))
    spread = g.unary("sqrt", g.binary("add", g.reduce("mean", g.binary("mul", x, x), [1, 2]), descriptor.eps))
    y = g.binary("add", scaled(g, g.binary("div", x, spread), descriptor.gamma), descriptor.beta)
    return in_layout(g, y, descriptor)


@reads(schema.L2Normalization)
def l2_normalization(g: Builder, site: Site[schema.L2Normalization], x: Tensor) -> Tensor:
    """A lower rank counts as four, with ones in front."""
    descriptor, added = site.layer.descriptor, range(4 - x.rank)
    x = g.unsqueeze(x, added)
    total = g.reduce("sum", g.binary("mul", x, x), [1 if is_planar(descriptor.data_layout) else 3])
    return g.squeeze(g.binary("div", x, g.unary("sqrt", g.unary("clip", total, descriptor.eps, math.inf))), added)


@reads(schema.Normalization)
def normalization(g: Builder, site: Site[schema.Normalization], x: Tensor) -> Tensor:
    descriptor = site.layer.descriptor
    if descriptor.norm_method_type != NormalizationAlgorithmMethod.LOCAL_BRIGHTNESS:
        raise UnsupportedError("local contrast, which no Arm NN backend defines")
    x, reach = channels_last(g, x, descriptor), descriptor.norm_size // 2
    if descriptor.norm_channel_type == NormalizationAlgorithmChannel.ACROSS:
        y = g.add(LocalResponseNorm(reach, reach, descriptor.alpha, descriptor.beta, descriptor.k), x)
        return in_layout(g, y, descriptor)
    side = 2 * reach + 1
    means = g.add(Pool("average", Window.of((side, side), pads=[(reach, reach)] * 2), True), g.binary("mul", x, x))
    base = g.binary("add", scaled(g, means, descriptor.alpha * side * side), descriptor.k)
    return in_layout(g, g.binary("div", x, g.binary("pow", base, descriptor.beta)), descriptor)
