import itertools

import numpy as np
import pytest

from armconv.errors import ShapeError
from armconv.graph import UNKNOWN
from armconv.layers import (
    Conv,
    ConvTranspose,
    CumSum,
    Dense,
    GatherND,
    LayerNorm,
    LocalResponseNorm,
    NonZero,
    Pool,
    Resize,
    ScatterND,
    Softmax,
    TopK,
    Window,
    run_graph,
)
from tests.support import graph_of, normal

SHAPE = (2, 7, 6, 4)


def apply(layer, *constants):
    return lambda g, x: g.add_many(layer, x, *map(g.constant, constants))


def filtered(layer, groups=1, **window):
    return apply(layer(Window.of((3, 2), **window), groups), normal(6, 3, 2, 4 // groups), normal(6))


SHAPES = {
    "conv": (filtered(Conv, 2, strides=(2, 1), dilations=(1, 3), pads=[(1, 0), (0, 2)]), (2, 3, 5, 6)),
    "conv same": (filtered(Conv, strides=(2, 4), padding="same_lower"), (2, 4, 2, 6)),
    "conv transpose": (filtered(ConvTranspose, 2, strides=(2, 3), pads=[(1, 0), (0, -1)]), (2, 14, 18, 6)),
    "conv transpose same": (filtered(ConvTranspose, strides=(2, 3), padding="same_upper"), (2, 14, 18, 6)),
    "pool ceil": (apply(Pool("max", Window.of((2, 1), (2, 3), rounding="ceil"))), (2, 4, 2, 4)),
    "pool ceil keep": (apply(Pool("max", Window.of((2, 1), (2, 3), rounding="ceil_keep"))), (2, 4, 3, 4)),
    "dense": (apply(Dense(), normal(5, 4), normal(5)), (2, 7, 6, 5)),
    "matmul": (lambda g, x: g.matmul(x, g.constant(normal(7, 4, 3))), (2, 7, 6, 3)),
    "broadcast": (lambda g, x: g.binary("less", x, normal(3, 1, 1, 1, 4)), (3, *SHAPE)),
    "reshape": (lambda g, x: g.reshape(x, [0, -1, 3], copy_zeros=True), (2, 56, 3)),
    "unsqueeze": (lambda g, x: g.unsqueeze(x, [-1, 1]), (2, 1, 7, 6, 4, 1)),
    "slice": (lambda g, x: g.slice(x, 1, -2, -100, -2), (2, 3, 6, 4)),
    "pad and crop": (lambda g, x: g.pad(x, [(0, 0), (-2, 1), (3, 0), (0, 0)], mode="wrap"), (2, 6, 9, 4)),
    "concat": (lambda g, x: g.concat([x, x], -2), (2, 7, 12, 4)),
    "gather": (lambda g, x: g.gather(x, np.zeros((3, 5), int), 1), (2, 3, 5, 6, 4)),
    "gather nd": (apply(GatherND(), np.zeros((3, 2), int)), (3, 6, 4)),
    "scatter nd": (apply(ScatterND(), np.zeros((3, 2), int), normal(3, 6, 4)), SHAPE),
    "non zero": (apply(NonZero()), (336, 4)),
    "reduce": (lambda g, x: g.reduce("prod", x, [0, -2]), (1, 7, 1, 4)),
    "top k": (apply(TopK(1), [3]), (2, 3, 6, 4)),
    "cumulative sum": (apply(CumSum(-1)), SHAPE),
    "softmax": (apply(Softmax(1)), SHAPE),
    "layer norm": (apply(LayerNorm(), normal(4), normal(4)), SHAPE),
    "local response": (apply(LocalResponseNorm(1, 2, 0.1, 0.75, 1)), SHAPE),
    "resize by scales": (apply(Resize((1, 2), "linear"), np.float32([1.5, 0.4])), (2, 10, 2, 4)),
    "resize to sizes": (apply(Resize((1, 2), "cubic"), [3, 11]), (2, 3, 11, 4)),
}


@pytest.mark.parametrize(("build", "expected"), SHAPES.values(), ids=SHAPES)
def test_inferred_and_evaluated_types_agree_whatever_is_unknown(build, expected):
    for declared in itertools.product(*((size, None) for size in SHAPE)):
        graph = graph_of(build, declared)
        for y, value in zip(graph.outputs.values(), run_graph(graph, [normal(*SHAPE)]), strict=True):
            assert (value.shape, value.dtype) == (expected, y.dtype)
            assert y.type.admits(expected)
            assert None in declared or UNKNOWN not in y.shape or isinstance(y.producer.layer, NonZero)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (apply(Conv(Window.of((1, 1))), normal(2, 1, 1, 3), normal(2)), "take 3 channels, but the input has 4"),
        (apply(Conv(Window.of((1, 1)), 4), normal(6, 1, 1, 1), normal(6)), "6 filters cannot form 4 groups"),
        (apply(Dense(), normal(5, 4), normal(3)), "filters and biases differ: 5 and 3"),
        (apply(Pool("max", Window.of((8, 1)))), "a window of 8 does not fit in 7 cells"),
        (lambda g, x: g.binary("add", x, normal(3)), r"\[2, 7, 6, 4\] and \[3\] do not broadcast"),
        (lambda g, x: g.binary("add", x, g.constant(1)), "different element types"),
        (lambda g, x: g.reshape(x, [5, -1]), r"cannot reshape \[2, 7, 6, 4\] to \[5, -1\]"),
        (lambda g, x: g.reshape(x, [-1, -1]), "cannot reshape"),
        (lambda g, x: g.squeeze(x, [1]), "do not all have size 1"),
        (lambda g, x: g.transpose(x, (0, 1, 1, 2)), "not a permutation"),
        (lambda g, x: g.concat([x, g.slice(x, 1, 1)], 0), "sizes of the parts differ: 7 and 6"),
        (lambda g, x: g.gather(x, 2), "out of range for an axis of size 2"),
        (apply(GatherND(), [[1, -8]]), "index -8 is out of range for an axis of size 7"),
        (lambda g, x: g.pad(x, [(3, -2), *[(0, 0)] * 3], mode="edge"), "has no cells"),
        (lambda g, x: g.pad(g.slice(x, 0, 0, 0), [(1, 0), *[(0, 0)] * 3], mode="wrap"), "has no cells"),
        (apply(Resize((1,), "nearest"), [0]), "cannot resize an axis of size 7"),
        (apply(TopK(0), [3]), "the best 3 of 2"),
    ],
)
def test_errors_name_the_cause(build, message):
    with pytest.raises(ShapeError, match=message):
        graph_of(build, SHAPE)


def test_a_run_checks_the_sizes_that_were_unknown():
    graph = graph_of(apply(Dense(), normal(5, 4), normal(5)), (None, None))
    with pytest.raises(ShapeError, match="layer 'Dense': the weights take 4 values"):
        run_graph(graph, [normal(2, 3)])
