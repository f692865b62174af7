import numpy as np
import pytest

from armconv.graph import FLOAT32, UNKNOWN, Origin, TensorType, verify
from armconv.layers import Builder, bind, run_graph
from tests.support import assert_close, graph_of, normal

X = normal(2, 4, 6, 8)


@pytest.mark.parametrize("declared", [X.shape, (None,) * 4], ids=["fixed", "unknown"])
@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda g, x: g.flatten(x, 1, 3), X.reshape(2, 24, 8)),
        (lambda g, x: g.channels_last(x), np.moveaxis(X, 1, -1)),
        (lambda g, x: g.flip(x, 2), X[:, :, ::-1]),
        (lambda g, x: g.split(x, 1, [1, 3])[1], X[:, 1:]),
        (lambda g, x: g.stack([x, x], -1), np.stack([X, X], -1)),
        (lambda g, x: g.tile(x, [1, 2, 1, 3]), np.tile(X, [1, 2, 1, 3])),
        (lambda g, x: g.reduce("max", x, [1, -1], keep=False), X.max((1, -1))),
        (lambda g, x: g.matmul(x, g.constant(X[0, 0, 0])), X @ X[0, 0, 0]),
        (lambda g, x: g.space_to_depth(x, 2), np.concatenate([X[:, i::2, j::2] for i, j in np.ndindex(2, 2)], -1)),
        (lambda g, x: g.depth_to_space(g.space_to_depth(x, 2), 2), X),
    ],
)
def test_shorthands_match_numpy(build, expected, declared):
    assert_close(run_graph(graph_of(build, declared), [X])[0], expected)


def test_constants_fold_unless_they_would_grow_huge():
    g = Builder()
    assert g.binary("add", g.constant([1, 2]), 3).data.tolist() == [4, 5]
    assert g.expand(g.constant(1.0), [10**4, 10**4]).data is None


def test_known_sizes_pass_through_shape_arithmetic():
    graph = graph_of(lambda g, x, y: g.reshape(y, [g.dim(x, 0), 3, g.dim(x, 1)]), (None, 5), (None,))
    assert graph.outputs["y0"].shape == (UNKNOWN, 3, 5)


def test_binding_folds_shape_arithmetic_in_a_copy():
    graph = graph_of(lambda g, x: g.flatten(x, 1), (None, None, None))
    bound = bind(graph, {"x0": (2, 3, 4)})
    verify(bound)
    assert [node.output.shape for node in bound.nodes()] == [(2, 12)]
    assert graph.outputs["y0"].shape == (UNKNOWN, UNKNOWN)


def test_a_label_outlives_a_transpose():
    g = Builder()
    x = g.input("x", TensorType(FLOAT32, (2, 3, 4)))
    g.label(g.transpose(g.transpose(x, (1, 0, 2)), (0, 2, 1)), Origin("y"))
    assert x.origins == (Origin("y", (1, 2, 0)),)


@pytest.mark.parametrize(("condition", "expected"), [(True, X + 1), (False, -X)])
def test_branches_read_outer_tensors(condition, expected):
    def build(g, x, chosen):
        return g.branch(chosen, lambda g: [g.binary("add", x, 1.0)], lambda g: [g.unary("neg", x)])

    inputs = [X, np.array(condition)]
    assert_close(run_graph(graph_of(build, *inputs), inputs)[0], expected)


def test_a_loop_may_grow_what_it_carries_and_unrolls_when_bound():
    def build(g, x):
        return g.loop(3, [x], lambda g, i, carried: [g.constant(True), g.concat([carried[0], x], 0), i])

    graph, x = graph_of(build, (2,)), normal(2)
    unrolled = bind(graph, {})
    assert (graph.outputs["y0"].shape, unrolled.outputs["y0"].shape) == ((UNKNOWN,), (8,))
    for version in (graph, unrolled):
        grown, iterations = run_graph(version, [x])
        assert_close(grown, np.tile(x, 4))
        assert iterations.tolist() == [0, 1, 2]
