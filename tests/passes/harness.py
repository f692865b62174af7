"""Small networks for the tests of passes, and the check that every one of them must meet."""

import numpy as np
import pytest

from armconv.graph import UNKNOWN, Origin, verify
from armconv.layers import BatchNorm, Conv, ConvTranspose, Dense, Pool, Weighted, Window
from armconv.layers.interpreter import run_nodes
from armconv.passes import PASSES, optimize
from armconv.passes.layouts import cost
from tests.support import assert_close, evaluate, graph_of, normal

CUBE = (2, 4, 4, 4)
"""With C = H = W, a layout mistake changes values but not shapes."""
BORDER = ((1, 1), (1, 1))


def conv(g, x, filters=4, kernel=3, groups=1, layer=Conv, **window):
    weights = normal(filters, kernel, kernel, x.shape[-1] // groups) / kernel
    inputs = x, g.constant(weights), g.constant(normal(filters))
    return g.add(layer(Window.of((kernel, kernel), **window), groups), *inputs)


def deconv(g, x, **options):
    return conv(g, x, layer=ConvTranspose, strides=(2, 2), **options)


def conv_first(g, x, filters=4):
    """A 1x1 convolution on channels-first data, as a parser builds it."""
    return g.channels_first(conv(g, g.channels_last(x), filters, 1))


def dense(g, x, outputs=4):
    return g.add(Dense(), x, g.constant(normal(outputs, x.shape[-1])), g.constant(normal(outputs)))


def pool(g, x, op, kernel=3, count_padding=False, **window):
    return g.add(Pool(op, Window.of((kernel, kernel), **window), count_padding), x)


def batch_norm(g, x):
    gamma, beta, mean, root = normal(4, x.shape[-1])
    gamma[0] = -abs(gamma[0])
    return g.add(BatchNorm(1e-3), x, *map(g.constant, (gamma, beta, mean, root * root + 0.1)))


def relu(g, x):
    return g.unary("clip", x, 0, np.inf)


def describe(graph):
    """The layers in order, each with its fused activations: "Conv+relu add"."""
    layers = [node.layer for node in graph.nodes()]
    fused = [(layer, *(layer.activations if isinstance(layer, Weighted) else ())) for layer in layers]
    return " ".join("+".join(part.kind for part in parts) for parts in fused)


def transposed_elements(graph):
    return sum(map(cost, graph.nodes()))


def optimized(build, *inputs, passes=PASSES):
    """The optimised graph, once its outputs, origins and constants have been checked against the original's."""
    graph = graph_of(build, *inputs)
    tensors = [y for node in graph.nodes() for y in node.outputs]
    for index, y in enumerate(tensors):
        y.origins = (Origin(str(index)),)
    constants = [(x.data, x.data.copy()) for node in graph.nodes() for x in node.inputs if x.data is not None]
    feeds = {
        name: x if isinstance(x, np.ndarray) else _sample(tensor, seed)
        for seed, (x, (name, tensor)) in enumerate(zip(inputs, graph.inputs.items(), strict=True))
    }
    expected, inner, work = evaluate(graph, feeds), _values(graph, feeds, tensors), transposed_elements(graph)

    optimize(graph, passes)

    verify(graph)
    assert list(graph.outputs) == list(expected)
    for name, value in evaluate(graph, feeds).items():
        assert_close(value, expected[name])
    survivors = [y for node in graph.nodes() for y in node.outputs]
    for y, value in zip(survivors, _values(graph, feeds, survivors), strict=True):
        for origin in y.origins:
            assert_close(value.transpose(origin.permutation or range(value.ndim)), inner[int(origin.name)])
    for data, original in constants:
        np.testing.assert_array_equal(data, original)
    assert transposed_elements(graph) <= work
    return graph


def _sample(tensor, seed):
    """Unknown sizes differ from one axis to the next."""
    return normal(*(2 + axis if size is UNKNOWN else size for axis, size in enumerate(tensor.shape)), seed=seed)


def _values(graph, feeds, tensors):
    return run_nodes(graph.nodes(), {tensor: feeds[name] for name, tensor in graph.inputs.items()}, tensors)


def rows(**cases):
    """Parametrise a test by named (build, expected layers, *input shapes) rows."""
    params = [
        pytest.param(build, layers, shapes or [CUBE], id=name) for name, (build, layers, *shapes) in cases.items()
    ]
    return pytest.mark.parametrize(("build", "expected", "shapes"), params)
