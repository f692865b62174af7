"""Specialise a graph for a run: fix input shapes, fold what follows from them, and unroll counted loops."""

from collections.abc import Mapping

from armconv import limits
from armconv.graph import INT64, Graph, Layer, Tensor
from armconv.layers.builder import Builder
from armconv.layers.control import Loop


def bind(graph: Graph, shapes: Mapping[str, tuple[int, ...]], *, stateful: bool = False) -> Graph:
    """A copy for inputs of these shapes. Unless `stateful`, variables become their initial values."""
    g = _Unroller(unpack=True)
    frozen = {} if stateful else graph.states
    g.states = dict(graph.states) if stateful else {}
    inputs = [
        g.constant(frozen[name], quant=x.quant)
        if name in frozen
        else g.input(name, x.type.with_shape(shapes.get(name, x.type.dims)))
        for name, x in graph.inputs.items()
    ]
    outputs = zip(graph.outputs, g.inline(graph, inputs, keep_origins=True), strict=True)
    return g.finish({name: tensor for name, tensor in outputs if name not in frozen})


class _Unroller(Builder):
    unrolled = 0

    def add_many(self, layer: Layer, *inputs: Tensor) -> tuple[Tensor, ...]:
        if not isinstance(layer, Loop):
            return super().add_many(layer, *inputs)
        limit, go_on, *values = inputs
        count = layer.trip_count(limit, go_on)
        if not count or (total := self.unrolled + count * (len(layer.body.nodes()) + 1)) > limits.UNROLLED_NODES:
            return super().add_many(layer, *inputs)
        self.unrolled = total
        carried, captures = values[: layer.carried], values[layer.carried :]
        rows = []
        for iteration in range(count):
            _, *results = self.inline(layer.body, [self.constant(iteration, INT64), *carried, *captures])
            carried = results[: layer.carried]
            rows.append(results[layer.carried :])
        return (*carried, *(self.stack(column, 0) for column in zip(*rows, strict=True)))
