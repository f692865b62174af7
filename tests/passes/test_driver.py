import sys
import weakref

import numpy as np
import pytest

from armconv.graph import Origin, TensorType
from armconv.graph.verify import InvalidGraphError
from armconv.layers import Unary
from armconv.passes import PASSES, Pass, Skip, optimize, rewrite
from tests.passes.harness import CUBE, batch_norm, conv, conv_first, describe, optimized, relu
from tests.support import graph_of


def named_block(g, x):
    steps = {
        "pad": lambda x: g.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]),
        "conv": lambda x: conv_first(g, x),
        "norm": lambda x: g.channels_first(batch_norm(g, g.channels_last(x))),
        "relu": lambda x: relu(g, x),
        "exp": lambda x: g.unary("exp", x),
    }
    for name, step in steps.items():
        g.sources = (name,)
        x = step(x)
        g.label(x, Origin(name))
    return x


def test_source_names_survive_fusion_and_layout_changes():
    graph = graph_of(named_block, CUBE)
    fired = optimize(graph)
    assert describe(graph) == "Transpose Conv+relu exp Transpose"
    _, fused, moved, _ = graph.nodes()
    assert fused.sources[0] == "conv"
    assert sorted(fused.sources) == ["conv", "norm", "pad", "relu"]
    assert moved.sources == ("exp",)
    assert fused.output.origins == (Origin("relu", (0, 3, 1, 2)),)
    assert fired["fold batch norm"] == fired["fuse activation"] == fired["fold pad into conv"] == 1


def test_every_pass_is_reported_and_a_second_run_finds_nothing():
    graph, seen = graph_of(named_block, CUBE), []
    optimize(graph, after_pass=lambda name, _: seen.append(name))
    assert seen == [step.name for step in PASSES]
    assert not optimize(graph)


def test_unused_inputs_and_aliased_outputs_keep_their_names():
    graph = optimized(lambda g, x, _: [g.binary("mul", x, 1.0), x, g.constant(3.0)], (2,), (2,))
    assert list(graph.inputs) == ["x0", "x1"]
    assert graph.outputs["y0"] is graph.outputs["y1"] is graph.inputs["x0"]


def test_a_rule_that_changes_a_type_is_blamed_on_its_pass():
    @rewrite(Unary)
    def flatten_by_mistake(g, node):
        return g.flatten(node.inputs[0])

    with pytest.raises(InvalidGraphError, match="pass 'faulty'"):
        optimize(graph_of(relu, CUBE), [Pass("faulty", [flatten_by_mistake])])


def test_what_a_declining_rule_built_is_dropped():
    @rewrite(Unary)
    def hesitate(g, node):
        g.unary("exp", node.inputs[0])
        return Skip("on second thoughts")

    assert describe(optimized(relu, CUBE, passes=[Pass("hesitant", [hesitate])])) == "relu"


def test_readers_of_a_new_constant_fold():
    @rewrite(Unary)
    def assume_zero(g, node):
        return g.constant(np.zeros(2, np.float32))

    graph = graph_of(lambda g, x: g.binary("add", g.binary("add", relu(g, x), 2.0), 3.0), (2,))
    optimize(graph, [Pass("assume", [assume_zero])])
    assert graph.outputs["y0"].data.tolist() == [5, 5]


def test_subgraphs_are_optimised():
    def build(g, x, condition):
        def body(g, _, carried):
            y = g.branch(condition, lambda g: [relu(g, conv(g, carried[0], kernel=1))], lambda g: carried)
            return g.constant(True), *y

        return g.loop(2, [x], body)

    (loop,) = optimized(build, CUBE, np.array(True)).nodes()
    (branch,) = loop.layer.body.nodes()
    assert describe(branch.layer.then) == "Conv+relu"


def test_an_unknown_rank_is_left_alone():
    graph = graph_of(lambda g, x: g.binary("mul", relu(g, x), np.ones(3)), TensorType(np.dtype("f4"), None))
    optimize(graph)
    assert describe(graph) == "relu mul"


def test_folding_frees_the_old_weights():
    graph = graph_of(lambda g, x: batch_norm(g, conv(g, x)), CUBE)
    old = weakref.ref(graph.nodes()[0].inputs[1].data)
    optimize(graph)
    assert old() is None


def calls_to_optimise(step, depth):
    def build(g, x):
        for i in range(depth):
            g.sources = (str(i),)
            x = step(g, x)
            g.label(x, Origin(str(i)))
        return x

    graph, calls = graph_of(build, CUBE), []
    sys.setprofile(lambda *_: calls.append(None))
    try:
        optimize(graph)
    finally:
        sys.setprofile(None)
    return len(calls)


@pytest.mark.parametrize(
    "step",
    [
        pytest.param(lambda g, x: g.binary("mul", x, 1.0), id="identities"),
        pytest.param(lambda g, x: g.channels_last(g.binary("add", x, relu(g, x))), id="one-region"),
    ],
)
def test_cost_is_linear(step):
    assert calls_to_optimise(step, 200) < 4.4 * calls_to_optimise(step, 50)


def test_depth_does_not_recurse():
    def build(g, x):
        x = g.channels_last(x)
        for _ in range(sys.getrecursionlimit() + 100):
            x = g.unary("sin", x)
        return g.channels_first(x)

    graph = graph_of(build, CUBE)
    optimize(graph)
    assert set(describe(graph).split()) == {"sin"}
