import numpy as np
import pytest

from tests.passes.harness import BORDER, conv, dense, describe, optimized, pool, relu, rows
from tests.support import normal

ODD = (2, 7, 6, 4)


def pad(g, x, height=(1, 1), width=(0, 1), channels=(0, 0), **options):
    return g.pad(x, [(0, 0), height, width, channels], **options)


def branching(g, x):
    y = conv(g, x)
    return g.binary("add", y, relu(g, y))


def scaled_heads(g, x):
    return g.binary("mul", g.transpose(g.reshape(dense(g, x), [2, 16, 2, 2]), (0, 2, 1, 3)), 0.25)


@pytest.mark.parametrize("op", ["leaky_relu", "elu", "sigmoid", "hard_sigmoid", "silu", "hard_swish", "tanh", "gelu"])
def test_activations_compose(op):
    graph = optimized(lambda g, x: g.unary("clip", g.unary(op, conv(g, x), 0.2, 0.5), -0.1, 0.4), ODD)
    assert describe(graph) == f"Conv+{op}+clip"


@rows(
    min_and_max=(lambda g, x: g.binary("min", g.binary("max", 0.0, dense(g, x)), 6.0), "Dense+relu6"),
    disjoint_clips=(lambda g, x: g.unary("clip", g.unary("clip", conv(g, x), -2, -1), 1, 2), "Conv+clip"),
    inverted_clip=(lambda g, x: g.unary("clip", g.unary("clip", conv(g, x), 1, -1), -2, 2), "Conv+clip"),
    max_by_channel=(lambda g, x: g.binary("max", conv(g, x), normal(4)), "Conv max"),
    uniform_prelu=(lambda g, x: g.binary("prelu", conv(g, x), np.full(4, 0.25)), "Conv+leaky_relu"),
    other_reader=(branching, "Conv relu add"),
    changes_type=(lambda g, x: g.unary("is_nan", conv(g, x)), "Conv is_nan"),
    over_reshape=(lambda g, x: relu(g, g.flatten(dense(g, x))), "Dense+relu Reshape"),
    scaled_heads=(scaled_heads, "Dense Reshape Transpose"),
)
def test_activation_fusion(build, expected, shapes):
    assert describe(optimized(build, *shapes)) == expected


@rows(
    uneven=(lambda g, x: conv(g, pad(g, x), pads=BORDER), "Conv", ODD),
    same=(lambda g, x: conv(g, pad(g, x), strides=(2, 2), padding="same_upper"), "Conv", ODD),
    same_unknown=(lambda g, x: conv(g, pad(g, x), padding="same_lower"), "Conv", (2, None, None, 4)),
    strided_same_unknown=(
        lambda g, x: conv(g, pad(g, x), strides=(2, 2), padding="same_upper"),
        "Pad Conv",
        (2, None, 4, 4),
    ),
    shape_reader=(lambda g, x: [conv(g, y := pad(g, x)), g.dim(y, 1)], "Conv ShapeOf add Gather", (2, None, 4, 4)),
    reflect=(lambda g, x: conv(g, pad(g, x, mode="reflect")), "Pad Conv"),
    not_zero=(lambda g, x: conv(g, pad(g, x, fill=1)), "Pad Conv"),
    crop=(lambda g, x: conv(g, pad(g, x, (-1, 0))), "Pad Conv"),
    channels=(lambda g, x: conv(g, pad(g, x, channels=(0, 1))), "Pad Conv"),
    average=(lambda g, x: pool(g, pad(g, x), "average"), "AveragePool"),
    average_counting=(lambda g, x: pool(g, pad(g, x), "average", count_padding=True, pads=BORDER), "AveragePool"),
    average_excluding=(lambda g, x: pool(g, pad(g, x), "average", pads=BORDER), "Pad AveragePool"),
    average_not_zero=(lambda g, x: pool(g, pad(g, x, fill=1), "average"), "Pad AveragePool"),
    rounding_up=(lambda g, x: pool(g, pad(g, x), "average", strides=(2, 2), rounding="ceil"), "AveragePool"),
    dropped_window=(lambda g, x: pool(g, pad(g, x), "average", 2, strides=(2, 2), rounding="ceil"), "Pad AveragePool"),
    max_of_zero=(lambda g, x: pool(g, pad(g, x), "max"), "Pad MaxPool"),
    max_of_zero_after_relu=(lambda g, x: pool(g, pad(g, relu(g, x)), "max"), "relu MaxPool"),
    max_of_minus_infinity=(lambda g, x: pool(g, pad(g, x, fill=-np.inf), "max"), "MaxPool"),
    max_of_only_padding=(lambda g, x: pool(g, pad(g, relu(g, x), (3, 0)), "max"), "relu Pad MaxPool"),
)
def test_pad_folding(build, expected, shapes):
    assert describe(optimized(build, *shapes)) == expected


@rows(
    average=(lambda g, x: pool(g, x, "average", 4), "ReduceMean"),
    maximum=(lambda g, x: pool(g, x, "max", 4), "ReduceMax"),
    padded=(lambda g, x: pool(g, x, "average", 4, pads=BORDER), "AveragePool"),
    smaller=(lambda g, x: pool(g, x, "average", 3, strides=(3, 3)), "AveragePool"),
)
def test_global_pool(build, expected, shapes):
    assert describe(optimized(build, *shapes)) == expected
