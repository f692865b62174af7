import numpy as np

from armconv.graph import Node
from armconv.layers import Binary, Builder, Cast, Softmax
from armconv.passes.simplify import remove_identity
from tests.passes.harness import dense, describe, optimized, rows

DYNAMIC = (None, None, 8)


@rows(
    reshape=(lambda g, x: g.reshape(x, [2, -1, 4, 4]), ""),
    reshape_unknown=(lambda g, x: g.reshape(x, g.dims(x)), "", DYNAMIC),
    swapped_sizes=(
        lambda g, x: g.reshape(x, g.dims(x)[::-1]),
        "ShapeOf Gather Reshape Gather Reshape Concat Reshape",
        (None, None),
    ),
    chain=(lambda g, x: g.unsqueeze(g.reshape(g.flatten(x), [8, 16]), [0]), "Reshape"),
    round_trip=(lambda g, x: g.squeeze(g.unsqueeze(x, [1]), [1]), "", DYNAMIC),
    whole_slice=(lambda g, x: g.slice(x, 1, 0), "", DYNAMIC),
    slice_of_unknown=(lambda g, x: g.slice(x, 1, 0, 2), "Slice", DYNAMIC),
    flip=(lambda g, x: g.flip(x, 1), "Slice"),
    cast=(lambda g, x: g.add(Cast(x.dtype), x), ""),
    cast_and_back=(lambda g, x: g.cast(g.cast(x, np.int32), np.float32), "Cast Cast"),
    no_padding=(lambda g, x: g.pad(x, [(0, 0)] * 4), ""),
    shifting_pad=(lambda g, x: g.pad(x, [(1, -1)] * 4), "Pad"),
    expand=(lambda g, x: g.expand(x, [1, 8]), "", DYNAMIC),
    neutral_operands=(lambda g, x: g.binary("mul", 1.0, g.binary("sub", x, np.zeros(4))), ""),
    zero_minus=(lambda g, x: g.binary("sub", 0.0, x), "sub"),
    one_over=(lambda g, x: g.binary("div", 1.0, x), "div"),
    enlarging_zeros=(lambda g, x: g.binary("add", x, np.zeros((3, 1))), "add", (1, 4)),
    reduce_of_one=(lambda g, x: g.reduce("sum", x, [0]), "", (1, 4)),
    empty_part=(lambda g, x: g.concat([g.slice(x, 0, 0, 0), x], 0), ""),
    duplicates=(lambda g, x: [g.binary("add", x, 2.0), g.binary("add", x, 2.0)], "add"),
    other_constant=(lambda g, x: [g.binary("add", x, 2.0), g.binary("add", x, 3.0)], "add add"),
    other_attribute=(lambda g, x: [g.add(Softmax(1), x), g.add(Softmax(2), x)], "Softmax Softmax"),
)
def test_layers_that_do_nothing(build, expected, shapes):
    assert describe(optimized(build, *shapes)) == expected


def test_the_neutral_operand_is_dropped_when_both_are_constants_left_unfolded():
    g = Builder()
    zeros, values = g.constant([0.0, 0.0]), g.constant([1.0, 0.0])
    node = Node(Binary("add"), [zeros, values], [values.type])
    assert remove_identity.apply(g, node) is values


def split_heads(g, x, sized_by):
    return g.reshape(x, [g.dim(sized_by, 0), g.dim(sized_by, 1), 2, -1])


def test_shape_arithmetic_becomes_a_constant_target():
    graph = optimized(lambda g, x: split_heads(g, dense(g, x), x), DYNAMIC)
    assert describe(graph) == "Dense Reshape"
    assert graph.nodes()[-1].inputs[1].data.tolist()[:3] == [0, 0, 2]


def test_sizes_of_another_input_prove_nothing():
    graph = optimized(lambda g, x, y: split_heads(g, x, y), DYNAMIC, DYNAMIC)
    assert "ShapeOf" in describe(graph)


def test_a_broadcast_hides_where_a_size_came_from():
    def build(g, x, y):
        return g.reshape(g.binary("add", x, y), [g.dim(x, 0), -1])

    assert "ShapeOf" in describe(optimized(build, (None, None), (None, None)))
