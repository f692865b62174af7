import math
from functools import partial, reduce

from tests.passes.harness import CUBE, conv_first, describe, optimized, rows
from tests.support import normal

DOUBLES = normal(9).astype(float)


def mul(g, *factors):
    return reduce(partial(g.binary, "mul"), factors)


def erf_gate(g, x, root=2**0.5):
    return g.binary("add", g.unary("erf", g.binary("div", x, root)), 1.0)


def tanh_gate(g, x, cube, coefficient=0.044715):
    inner = mul(g, g.binary("add", x, mul(g, coefficient, cube)), math.sqrt(2 / math.pi))
    return g.binary("add", 1.0, g.unary("tanh", inner))


def relu6_gate(g, x, shift=3.0):
    return g.unary("clip", g.binary("add", x, shift), 0, 6)


@rows(
    silu=(lambda g, x: mul(g, g.unary("sigmoid", x), x), "silu"),
    silu_after_conv=(
        lambda g, x: mul(g, y := conv_first(g, x), g.unary("sigmoid", y)),
        "Transpose Conv+silu Transpose",
    ),
    gate_of_another=(lambda g, x, y: mul(g, x, g.unary("sigmoid", y)), "sigmoid mul", CUBE, CUBE),
    gate_is_output=(lambda g, x: [gate := g.unary("sigmoid", x), mul(g, x, gate)], "sigmoid mul"),
    steeper_gate=(lambda g, x: mul(g, x, g.unary("sigmoid", mul(g, x, 1.702))), "mul sigmoid mul"),
    hard_swish=(lambda g, x: g.binary("div", mul(g, x, relu6_gate(g, x)), 6.0), "hard_swish"),
    hard_swish_of_sigmoid=(lambda g, x: mul(g, x, g.binary("div", relu6_gate(g, x), 6.0)), "hard_swish"),
    float64=(lambda g, x: mul(g, x, relu6_gate(g, x), 1 / 6), "hard_swish", DOUBLES),
    float64_near_miss=(lambda g, x: mul(g, x, relu6_gate(g, x, 3.000002), 1 / 6), "add relu6 mul mul", DOUBLES),
    other_slope=(lambda g, x: mul(g, x, g.unary("hard_sigmoid", x, 0.2, 0.5)), "hard_sigmoid mul"),
    hard_sigmoid=(lambda g, x: mul(g, relu6_gate(g, x), 1 / 6), "hard_sigmoid"),
    keras_hard_sigmoid=(lambda g, x: g.unary("clip", g.binary("add", mul(g, x, 0.2), 0.5), 0, 1), "hard_sigmoid"),
    other_shift=(lambda g, x: mul(g, relu6_gate(g, x, 2.0), 1 / 6), "add relu6 mul"),
    gelu_halved_last=(lambda g, x: mul(g, x, erf_gate(g, x), 0.5), "gelu"),
    gelu_halved_first=(lambda g, x: mul(g, x, 0.5, erf_gate(g, x)), "gelu"),
    gelu_halved_gate=(lambda g, x: mul(g, 0.5, erf_gate(g, x), x), "gelu"),
    gelu_other_root=(lambda g, x: mul(g, x, erf_gate(g, x, 1.414), 0.5), "div erf add mul mul"),
    tanh_gelu_power=(lambda g, x: mul(g, x, 0.5, tanh_gate(g, x, g.binary("pow", x, 3.0))), "gelu_tanh"),
    tanh_gelu_product=(lambda g, x: mul(g, x, tanh_gate(g, x, mul(g, x, x, x)), 0.5), "gelu_tanh"),
    tanh_gelu_square=(lambda g, x: mul(g, x, tanh_gate(g, x, mul(g, x, x)), 0.5), "mul mul add mul tanh add mul mul"),
)
def test_activations(build, expected, shapes):
    assert describe(optimized(build, *shapes)) == expected


def mean_square(g, x, axis=-1):
    return g.reduce("mean", g.binary("pow", x, 2.0), [axis])


def root(g, variance):
    return g.unary("sqrt", g.binary("add", variance, 0.01))


def layer_norm(g, x, axis=-1):
    deviation = g.binary("sub", x, g.reduce("mean", x, [axis]))
    return g.binary("div", deviation, root(g, mean_square(g, deviation, axis)))


def by_moments(g, x):
    mean = g.reduce("mean", x, [-1])
    variance = g.binary("sub", mean_square(g, x), mul(g, mean, mean))
    return g.binary("div", g.binary("sub", x, mean), root(g, variance))


@rows(
    with_gamma_and_beta=(lambda g, x: g.binary("add", mul(g, layer_norm(g, x), normal(4)), normal(1, 4)), "LayerNorm"),
    unknown_length=(layer_norm, "LayerNorm", (None, None, 8)),
    by_moments=(by_moments, "LayerNorm"),
    rms=(lambda g, x: mul(g, x, g.binary("div", 1.0, root(g, mean_square(g, x)))), "LayerNorm"),
    rms_by_power=(lambda g, x: mul(g, g.binary("pow", g.binary("add", mean_square(g, x), 0.01), -0.5), x), "LayerNorm"),
    other_numerator=(
        lambda g, x: mul(g, x, g.binary("div", 2.0, root(g, mean_square(g, x)))),
        "mul ReduceMean add sqrt div mul",
    ),
    other_tensor=(
        lambda g, x, y: g.binary("div", x, root(g, mean_square(g, y))),
        "mul ReduceMean add sqrt div",
        CUBE,
        CUBE,
    ),
    other_axis=(lambda g, x: layer_norm(g, x, 1), "ReduceMean sub mul ReduceMean add sqrt div"),
    across_channels=(
        lambda g, x: conv_first(g, layer_norm(g, conv_first(g, x), 1)),
        "Transpose Conv LayerNorm Conv Transpose",
    ),
)
def test_normalisations(build, expected, shapes):
    assert describe(optimized(build, *shapes)) == expected
