"""Run nodes through their layers' NumPy definitions."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from armconv.errors import located
from armconv.graph import Array, Graph, Node, Tensor, TensorType


def run_node(node: Node, inputs: Sequence[Array]) -> tuple[Array, ...]:
    with located(f"layer {node.name!r}"):
        types = [TensorType(x.dtype, x.shape, tensor.quant) for tensor, x in zip(node.inputs, inputs, strict=True)]
        if not all(tensor.type.is_static for tensor in (*node.inputs, *node.outputs)):
            # The shape rule could not see these sizes when the graph was built.
            node.layer.output_types([Tensor(type, x) for type, x in zip(types, inputs, strict=True)])
        return node.layer.compute(types, inputs)


def run_nodes(nodes: Sequence[Node], feeds: Mapping[Tensor, Array], wanted: Collection[Tensor]) -> list[Array]:
    """The values of `wanted`, which may share memory with feeds and constants."""
    values = dict(feeds)
    readers = Counter([*wanted, *(tensor for node in nodes for tensor in node.inputs)])

    def read(tensor: Tensor) -> Array:
        readers[tensor] -= 1
        if tensor.data is not None:
            return tensor.data
        return values[tensor] if readers[tensor] else values.pop(tensor)

    for node in nodes:
        values.update(zip(node.outputs, run_node(node, [read(tensor) for tensor in node.inputs]), strict=True))
    return [read(tensor) for tensor in wanted]


def run_graph(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
    """The outputs for inputs given in order."""
    return run_nodes(graph.nodes(), dict(zip(graph.inputs.values(), inputs, strict=True)), graph.outputs.values())
