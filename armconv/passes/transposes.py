"""Cancel transposes by moving them towards the outputs until they meet.

A rule takes each step that adds no work. A sweep then tries the steps that pay only later, such as those into
several branches or through an upsampling, and keeps them for each connected region that transposes less overall.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from armconv.graph import Graph, Layer, Node, Tensor
from armconv.graph.shapes import inverse_permutation, is_static
from armconv.layers import Builder, Conv, Dense, Pad, Pool, QuantizedWeighted, Reshape, Softmax, TopK, Transpose
from armconv.passes.driver import MOST_ORIGINS, substitute
from armconv.passes.layouts import arrange, cost, is_reshape, move_past, untransposed
from armconv.passes.matching import constant_operand, is_private, op_of, value_readers
from armconv.passes.rules import Outcome, Skip, rewrite
from armconv.passes.sizes import reshape_like


@rewrite(Transpose, producer=Transpose, shared=True)
def merge_transposes(g: Builder, node: Node, inner: Node) -> Outcome:
    if cost(inner) and not cost(node) and not is_private(inner.output):
        return Skip("a reshape would become a second transpose")
    first, second = inner.layer_as(Transpose).permutation, node.layer_as(Transpose).permutation
    return g.transpose(inner.inputs[0], [first[axis] for axis in second])


@rewrite(Layer)
def move_transpose(g: Builder, node: Node) -> Outcome:
    if (results := move_past(g, node, node.inputs)) is None:
        return Skip("no input is transposed, or the layer depends on its layout")
    unread = {x for x in node.inputs if not x.output_names and all(reader is node for reader in value_readers(x))}
    saved = _cost_of(unread) - sum(map(cost, g.nodes))
    if saved < 0:
        return Skip("more elements would be transposed")
    if saved == 0 and _input_cost(g.nodes, results):
        return Skip("the transpose would only go from one input to another")
    if saved == 0 and isinstance(node.layer, Softmax | TopK) and _leaves_last_axis(node, node.layer.axis):
        return Skip("the layer is fastest along the last axis")
    return results


def _cost_of(tensors: Iterable[Tensor]) -> int:
    return sum(cost(x.producer) for x in tensors)


def _input_cost(built: Sequence[Node], results: Sequence[Tensor]) -> int:
    """The work of bringing other operands into the new layout."""
    return sum(cost(node) for node in built if node.outputs[0] not in results)


def _leaves_last_axis(node: Node, axis: int) -> bool:
    last = node.inputs[0].rank - 1
    return axis in (-1, last) and untransposed(node.inputs[0], [last])[1] != (last,)


@rewrite((Dense, QuantizedWeighted), producer=Reshape)
def fold_transpose_into_weights(g: Builder, node: Node, flatten: Node) -> Outcome:
    x, weights, *others = node.inputs
    cells = flatten.inputs[0]
    if not cost(cells.producer) or weights.data is None or weights.rank != 2:
        return Skip("this is no transpose before constant, fully connected weights")
    if len(weights.uses) > 1:
        return Skip("the weights would be stored twice")
    source, permutation = untransposed(cells, range(cells.rank))
    for first in range(cells.rank):
        row = cells.shape[first:]
        if is_static(row) and math.prod(row) == weights.shape[1]:
            break
    else:
        return Skip("the rows are not whole axes of the transposed tensor")
    if source is cells or permutation[:first] != tuple(range(first)):
        return Skip("the transpose also moves rows")
    if not (rows := reshape_like(g, source, x)):
        return Skip("the number of rows is not known")
    order = inverse_permutation([0, *(axis - first + 1 for axis in permutation[first:])])
    permuted = weights.data.reshape(len(weights.data), *row).transpose(order).reshape(weights.data.shape)
    return g.add(node.layer, rows, g.constant(permuted, quant=weights.quant), *others)


@rewrite((Conv, Pool), producer=Transpose)
def move_transpose_back(g: Builder, node: Node, transpose: Node) -> Outcome:
    """The transpose of a network's input cancels nothing, and would keep a border or scale from being folded."""
    (y,), permutation = transpose.inputs, transpose.layer_as(Transpose).permutation
    if not (between := y.producer) or not is_private(y) or any(x.data is None for x in between.inputs[1:]):
        return Skip("no layer of one variable comes before")
    x, *constants = between.inputs
    is_scale = isinstance(node.layer, Conv) and op_of(y) in ("mul", "div") and constant_operand(between)
    is_border = between.layer == Pad() and (np.asarray(constants[0].data) >= 0).all()
    if not (is_scale or is_border):
        return Skip("it is no scale or added border")
    early = g.transpose(g.transpose(x, permutation), inverse_permutation(permutation))
    g.sources = between.sources
    if not (moved := move_past(g, between, [early, *constants])):
        return Skip("a rank is unknown")
    g.sources = node.sources
    return g.add(node.layer, arrange(g, moved[0], permutation), *node.inputs[1:])


@rewrite(Transpose)
def turn_transpose_into_reshape(g: Builder, node: Node) -> Outcome:
    x, permutation = node.inputs[0], node.layer_as(Transpose).permutation
    if not is_reshape(x, permutation) or untransposed(x, permutation)[0] is not x:
        return Skip("it reorders elements")
    return arrange(g, x, permutation)


def move_regions(graph: Graph) -> Counter[str]:
    trial = _Trial(graph)
    gains = trial.gains()
    for node in reversed(trial.built):  # Readers go first, so that what stays alive is read from outside.
        if gains[trial.region(node)] > 0:
            for y in node.outputs:
                if y.is_live and trial.twins[y] is not y:
                    substitute(graph, y, trial.twins[y])
    trial.g.release_unused()
    return Counter("change the layout of a region" for gain in gains.values() if gain > 0)


class _Trial:
    """Builds, beside the graph, a version in which every transpose has gone as far as it can."""

    def __init__(self, graph: Graph) -> None:
        self.g = Builder()
        self.twins: dict[Tensor, Tensor] = {}  # Each has the same values as the graph's own tensor.
        self.built: dict[Node, list[Node]] = {}  # The nodes that take the place of each one.
        self.staying: set[Node] = set()
        self.parents: dict[Node, Node] = {}  # A union-find forest of the regions.
        for node in graph.nodes():
            if not self._rebuild(node):
                self.staying.add(node)

    def region(self, node: Node) -> Node:
        while (parent := self.parents[node]) is not node:
            self.parents[node] = self.parents[parent]
            node = parent
        return node

    def _rebuild(self, node: Node) -> bool:
        linked = [x.producer for x in node.inputs if x in self.twins and x.producer]
        count = len(self.g.nodes)
        results: Sequence[Tensor]
        if linked and (moved := self._moved(node)):
            results, built = moved, self.g.nodes[count:]
        elif isinstance(node.layer, Transpose):  # It starts a region.
            results, built = node.outputs, [node]
        else:
            return False
        self.built[node], self.parents[node] = built, node
        for producer in linked:
            self.parents[self.region(producer)] = node
        for y, twin in zip(node.outputs, results, strict=True):
            self.twins[y] = twin
            self.g.label(twin, *y.origins[:MOST_ORIGINS])
        return True

    def _moved(self, node: Node) -> Sequence[Tensor] | None:
        """The node's results from the twins of its inputs, unless its other operands cost more to bring along."""
        self.g.sources, count = node.sources, len(self.g.nodes)
        inputs = [self.twins.get(x, x) for x in node.inputs]
        if isinstance(node.layer, Transpose):
            return [arrange(self.g, inputs[0], node.layer.permutation)]
        results = move_past(self.g, node, inputs)
        return results if results and _input_cost(self.g.nodes[count:], results) <= _cost_of(inputs) else None

    def gains(self) -> Counter[Node]:
        """How many fewer elements each region would transpose."""
        gains: Counter[Node] = Counter()
        needed: set[Tensor] = set()
        for node, built in reversed(self.built.items()):
            for y in node.outputs:
                if y.output_names or not self.staying.isdisjoint(value_readers(y)):
                    needed.add(self.twins[y])
            gain = cost(node)
            for part in reversed(built):
                if not needed.isdisjoint(part.outputs):
                    needed.update(part.inputs)
                    gain -= cost(part)
            gains[self.region(node)] += gain
        return gains


RULES = (merge_transposes, move_transpose)
FINAL_RULES = (fold_transpose_into_weights, move_transpose_back, turn_transpose_into_reshape)
"""These end a transpose where it stands, so they wait until it has had its chance to cancel."""
