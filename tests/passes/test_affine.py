import numpy as np

from armconv.layers import Dense
from tests.passes.harness import (
    BORDER,
    CUBE,
    batch_norm,
    conv,
    conv_first,
    deconv,
    dense,
    describe,
    optimized,
    pool,
    relu,
    rows,
)
from tests.support import normal

C = normal(4)


def also_output(g, x):
    y = conv(g, x)
    return y, batch_norm(g, y)


def squared(g, x):
    y = conv(g, x)
    return g.binary("mul", y, y)


def faint(g, x):
    return g.add(Dense(), x, g.constant(normal(4, 4) * 1e-8), g.constant(np.zeros(4, np.float32)))


def reading_shape(g, x):
    y = conv(g, x)
    return relu(g, batch_norm(g, y)), g.dim(y, 1)


@rows(
    conv=(lambda g, x: batch_norm(g, conv(g, x)), "Conv"),
    depthwise=(lambda g, x: batch_norm(g, conv(g, x, 8, groups=4)), "Conv"),
    grouped_transposed=(lambda g, x: batch_norm(g, deconv(g, x, filters=6, groups=2)), "ConvTranspose"),
    dense=(lambda g, x: batch_norm(g, dense(g, x)), "Dense"),
    other_axis_of_dense=(lambda g, x: batch_norm(g, g.channels_last(dense(g, x))), "Dense Transpose BatchNorm"),
    through_relu=(lambda g, x: batch_norm(g, relu(g, conv(g, x))), "Conv+relu BatchNorm"),
    through_max_pool=(lambda g, x: batch_norm(g, pool(g, conv(g, x, kernel=1), "max")), "Conv MaxPool BatchNorm"),
    also_output=(also_output, "Conv BatchNorm"),
    used_twice=(squared, "Conv mul"),
    shape_reader=(reading_shape, "Conv+relu ShapeOf Gather", (2, None, 4, 4)),
    scale_and_bias=(lambda g, x: g.binary("add", C, g.binary("mul", conv(g, x), C)), "Conv"),
    minus_constant=(lambda g, x: g.binary("sub", conv(g, x), C), "Conv"),
    constant_minus=(lambda g, x: g.binary("sub", C, conv(g, x)), "Conv sub"),
    over_constant=(lambda g, x: g.binary("div", conv(g, x), C), "Conv"),
    constant_over=(lambda g, x: g.binary("div", C, conv(g, x)), "Conv div"),
    over_zero=(lambda g, x: g.binary("div", conv(g, x), 0.0), "Conv div"),
    overflow=(lambda g, x: g.binary("mul", dense(g, g.unary("clip", x, 0, 1e-9)), 3e38), "clip Dense mul"),
    underflow=(lambda g, x: g.binary("mul", faint(g, x), 1e-35), "Dense mul", normal(2, 4) * 1e37),
    dead_channel=(lambda g, x: g.binary("mul", dense(g, x), np.array([1, 2, 1e-38, 0])), "Dense"),
    along_width=(lambda g, x: g.binary("mul", conv(g, x, kernel=1), C[:, None]), "Conv mul"),
    more_axes=(lambda g, x: g.binary("add", conv(g, x), C.reshape(1, 1, 1, 1, 4)), "Conv add"),
    more_channels=(lambda g, x: g.binary("add", conv(g, x, 1), C), "Conv add"),
    vector_after_channels_first=(lambda g, x: g.binary("add", conv_first(g, x), C), "Transpose Conv add Transpose"),
    bias_after_channels_first=(
        lambda g, x: g.binary("add", conv_first(g, x), C[:, None, None]),
        "Transpose Conv Transpose",
    ),
    scale_after_batch_norm=(lambda g, x: g.binary("mul", batch_norm(g, x), C), "BatchNorm"),
    run_time_weights=(
        lambda g, x, w: g.binary("mul", g.add(Dense(), x, w, g.constant(C)), C),
        "Dense mul",
        CUBE,
        (4, 4),
    ),
)
def test_folding_into_the_layer_before(build, expected, shapes):
    assert describe(optimized(build, *shapes)) == expected


@rows(
    unpadded=(lambda g, x: conv(g, batch_norm(g, x)), "Conv"),
    grouped=(lambda g, x: conv(g, batch_norm(g, x), 6, groups=2), "Conv"),
    dense=(lambda g, x: dense(g, g.binary("sub", C, x)), "Dense"),
    padded=(lambda g, x: conv(g, batch_norm(g, x), pads=BORDER), "BatchNorm Conv"),
    same=(lambda g, x: conv(g, batch_norm(g, x), padding="same_upper"), "BatchNorm Conv"),
    transposed=(lambda g, x: deconv(g, batch_norm(g, x)), "BatchNorm ConvTranspose"),
    scale_into_padded=(lambda g, x: conv(g, g.binary("mul", x, C), pads=BORDER), "Conv"),
    scale_into_transposed=(lambda g, x: deconv(g, g.binary("mul", x, C), filters=6, groups=2), "ConvTranspose"),
    shift_beside_small_weights=(lambda g, x: faint(g, g.binary("sub", x, 1e5)), "sub Dense"),
    shift_then_small_scale=(lambda g, x: g.binary("mul", dense(g, g.binary("sub", x, 3.0)), 0.5), "Dense"),
    shift_then_large_scale=(lambda g, x: g.binary("mul", dense(g, g.binary("sub", x, 3.0)), 1e3), "sub Dense"),
    underflow=(lambda g, x: faint(g, g.binary("mul", x, 1e-35)), "mul Dense", normal(2, 4) * 1e30),
    large_shift=(lambda g, x: dense(g, g.binary("sub", x, 1e6)), "sub Dense"),
)
def test_folding_into_the_layer_after(build, expected, shapes):
    assert describe(optimized(build, *shapes)) == expected


@rows(
    with_bias=(lambda g, x: g.binary("add", g.matmul(x, g.constant(normal(4, 4))), C), "Dense"),
    leading_ones=(lambda g, x: g.matmul(x, g.constant(normal(1, 4, 3))), "Dense"),
    higher_rank=(lambda g, x: g.matmul(x, g.constant(normal(1, 4, 3))), "MatMul", (4, 4)),
    batch_of_matrices=(lambda g, x: g.matmul(x, g.constant(normal(4, 4, 3))), "MatMul"),
    on_the_left=(lambda g, x: g.matmul(g.constant(normal(4, 4)), x), "MatMul"),
)
def test_matmul_by_a_constant(build, expected, shapes):
    assert describe(optimized(build, *shapes)) == expected


def test_shared_weights_are_copied_only_for_the_layer_that_scales_them():
    matrix = normal(40, 40)

    def build(g, *xs):
        weights = g.constant(matrix)
        plain, biased, scaled = (g.matmul(x, weights) for x in xs)
        return plain, g.binary("add", biased, 1.0), g.binary("mul", scaled, 2.0)

    plain, biased, scaled = (node.inputs[1] for node in optimized(build, *[(2, 40)] * 3).nodes())
    assert plain is biased
    np.testing.assert_array_equal(scaled.data, 2 * matrix.T)
