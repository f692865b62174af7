"""An .acnn file as a source: its graph, for other input shapes or outputs."""

from armconv.errors import InputError
from armconv.graph import Graph, Tensor
from armconv.layers import Builder, Transpose
from armconv.parsers.request import Request


def specialize(graph: Graph, request: Request) -> Graph:
    """Only unknown sizes can be set, since the conversion has folded the known ones into constants."""
    types = request.input_types({name: x.type for name, x in graph.inputs.items()})
    for name, x in graph.inputs.items():
        if not x.type.admits(types[name].dims):
            raise InputError(f"input {name!r} was fixed as {x.type}; convert the source model again to change that")
    g = Builder()
    g.states = dict(graph.states)
    results = g.inline(graph, [g.input(name, type) for name, type in types.items()], keep_origins=True)
    outputs = dict(zip(graph.outputs, results, strict=True))
    inner = {origin.name: (y, origin) for node in g.nodes for y in node.outputs for origin in y.origins}

    def tensor_named(name: str) -> Tensor:
        if name in outputs:
            return outputs[name]
        tensor, origin = inner[name]
        return g.add(Transpose(origin.permutation), tensor) if origin.permutation else tensor

    names = request.output_names([name for name in outputs if name not in graph.states], {*outputs, *inner})
    return g.finish({name: tensor_named(name) for name in (*names, *graph.states)})
