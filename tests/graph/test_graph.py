import pytest

from armconv.graph import INT32, Origin, Tensor, TensorType, verify
from armconv.graph.verify import InvalidGraphError
from tests.support import graph_of


@pytest.fixture
def graph():
    def build(g, x):
        g.unary("sin", x)
        shared = g.unary("exp", x)
        return g.binary("add", g.binary("mul", shared, shared), g.unary("abs", x))

    return graph_of(build, (2, 3))


def kinds(graph):
    return [node.layer.kind for node in graph.nodes()]


def test_nodes_are_ordered_and_exclude_what_no_output_needs(graph):
    assert kinds(graph) == ["exp", "mul", "abs", "add"]
    verify(graph)


def test_a_sole_reader_has_one_use_of_a_tensor_that_is_no_output(graph):
    exp, mul, _, add = graph.nodes()
    assert [node.output.sole_reader for node in (exp, mul, add)] == [None, add, None]


def test_replacing_moves_names_and_drops_unread_nodes(graph):
    *_, absolute, add = graph.nodes()
    add.output.origins = (Origin("sum"),)
    graph.replace(add.output, absolute.output)
    assert kinds(graph) == ["abs"]
    assert (graph.outputs["y0"].name, len(graph.inputs["x0"].uses)) == ("sum", 1)
    verify(graph)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda exp, add: exp.set_input(0, add.output), "before anything produces it"),
        (lambda exp, add: exp.set_input(0, Tensor(exp.output.type)), "before anything produces it"),
        (lambda exp, add: exp.output.uses.clear(), "does not know that"),
        (lambda exp, add: add.set_input(0, add.inputs[1]), "which does not read it"),
        (lambda exp, add: setattr(add.output, "output_names", ()), "is output 'y0'"),
        (lambda exp, add: setattr(add.output, "type", TensorType(INT32, (2, 3))), "yields float32"),
        (lambda exp, add: setattr(add.output, "type", add.output.type.with_shape((3, 2))), "yields float32"),
    ],
)
def test_the_verifier_finds_damage(graph, damage, message):
    exp, *_, add = graph.nodes()
    damage(exp, add)
    with pytest.raises(InvalidGraphError, match=message):
        verify(graph)
