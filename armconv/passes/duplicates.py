"""Compute nothing twice, and store nothing twice."""

from collections import Counter
from collections.abc import Hashable

from armconv.graph import Array, Graph, Node, Tensor
from armconv.passes.driver import MOST_SOURCES, substitute

_LARGEST_COMPARED = 256
"""Constants of more bytes are the same only if they view the same memory."""


def merge_duplicates(graph: Graph) -> Counter[str]:
    constants: dict[Hashable, Tensor] = {}
    nodes: dict[Hashable, Node] = {}
    fired: Counter[str] = Counter()
    for node in graph.nodes():
        for position, x in enumerate(node.inputs):
            if x.data is not None and (same := constants.setdefault((x.type, _identity(x.data)), x)) is not x:
                node.set_input(position, same)
        first = nodes.setdefault((node.layer, *node.inputs), node)
        if first is not node:
            first.sources = tuple(dict.fromkeys(first.sources + node.sources))[:MOST_SOURCES]
            for old, new in zip(node.outputs, first.outputs, strict=True):
                substitute(graph, old, new)
            fired["merge duplicate layers"] += 1
    return fired


def _identity(data: Array) -> Hashable:
    return data.tobytes() if data.nbytes <= _LARGEST_COMPARED else (data.ctypes.data, data.strides)
