"""A finished graph, such as that of an .acnn file, for other input shapes or outputs."""

from collections.abc import Iterable, Mapping

from armconv.errors import InputError
from armconv.graph import Graph, Tensor, TensorType
from armconv.layers import Builder, Transpose
from armconv.parsers.request import Request


def specialize(graph: Graph, request: Request) -> Graph:
    """Only unknown sizes can be set, since the conversion has folded the known ones into constants."""
    types = request.input_types({name: x.type for name, x in graph.inputs.items()})
    for name, x in graph.inputs.items():
        if not x.type.admits(types[name].dims):
            raise InputError(f"input {name!r} was fixed as {x.type}; convert the source model again to change that")
    copy = _Copy(graph, types)
    return copy.computing(
        request.output_names([name for name in graph.outputs if name not in graph.states], copy.names)
    )


def with_every_tensor(graph: Graph) -> Graph:
    """A copy whose outputs are all the source model's tensors that the graph still computes."""
    copy = _Copy(graph, {name: x.type for name, x in graph.inputs.items()})
    return copy.computing(copy.names)


class _Copy:
    def __init__(self, graph: Graph, types: Mapping[str, TensorType]) -> None:
        self.g = g = Builder()
        g.states = dict(graph.states)
        results = g.inline(graph, [g.input(name, type) for name, type in types.items()], keep_origins=True)
        self.outputs = dict(zip(graph.outputs, results, strict=True))
        self.inner = {origin.name: (y, origin) for node in g.nodes for y in node.outputs for origin in y.origins}
        self.names = dict.fromkeys([*self.inner, *self.outputs])

    def computing(self, names: Iterable[str]) -> Graph:
        return self.g.finish({name: self._tensor(name) for name in dict.fromkeys([*names, *self.g.states])})

    def _tensor(self, name: str) -> Tensor:
        if name in self.outputs:
            return self.outputs[name]
        tensor, origin = self.inner[name]
        return self.g.add(Transpose(origin.permutation), tensor) if origin.permutation else tensor
