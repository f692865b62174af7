"""The invariants of a graph. A violation is a bug in whatever built or edited it."""

from armconv.graph.graph import Graph, Node, Tensor


class InvalidGraphError(AssertionError):
    """A graph breaks an invariant."""


def verify(graph: Graph) -> None:
    nodes = graph.nodes()
    live, defined = set(nodes), set(graph.inputs.values())

    def check_read(tensor: Tensor, reader: object) -> None:
        if tensor in defined:
            return
        if tensor.data is None:
            raise InvalidGraphError(f"{reader} reads {tensor} before anything produces it")
        if (tensor.data.dtype, tensor.data.shape) != (tensor.dtype, tensor.type.dims):
            raise InvalidGraphError(f"{tensor} holds {tensor.data.dtype}{list(tensor.data.shape)}")
        defined.add(tensor)

    for node in nodes:
        for position, tensor in enumerate(node.inputs):
            check_read(tensor, node)
            if (node, position) not in tensor.uses:
                raise InvalidGraphError(f"{tensor} does not know that {node} reads it")
        _check_types(node)
        defined.update(node.outputs)
    for name, tensor in graph.outputs.items():
        check_read(tensor, f"output {name!r}")
        if name not in tensor.output_names:
            raise InvalidGraphError(f"{tensor} does not know that it is output {name!r}")
    for tensor in defined:
        for node, position in tensor.uses:
            if node not in live or node.inputs[position] is not tensor:
                raise InvalidGraphError(f"{tensor} lists a use by {node}, which does not read it")


def _check_types(node: Node) -> None:
    for tensor, inferred in zip(node.outputs, node.layer.output_types(node.inputs), strict=True):
        if (tensor.dtype, tensor.quant) != (inferred.dtype, inferred.quant) or not tensor.type.admits(inferred.dims):
            raise InvalidGraphError(f"{node} yields {inferred}, but its output is {tensor.type}")
