"""Round weights to the values that float16 holds, so that a file can store them in half the space.

Unlike the other passes it changes results, so it runs only on request.
"""

from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np

from armconv.graph import FLOAT32, Array, Graph, Node, Tensor
from armconv.layers import Gather, MatMul, Weighted
from armconv.passes.rules import Pass

_LIMITS = np.finfo(np.float16)


def float16_pass(warnings: list[str]) -> Pass:
    """Weights that float16 cannot hold stay as they are, and are named in `warnings`."""
    rounded: dict[Hashable, tuple[Array, Array]] = {}  # Holding the original keeps its address from being reused.

    def round_weights(graph: Graph) -> Counter[str]:
        fired: Counter[str] = Counter()
        readers = {x: node for node in graph.nodes() for x in _weights(node)}
        for x, node in readers.items():
            if (data := x.data) is None or x.dtype != FLOAT32:
                continue
            if problem := _problem(data):
                name = f" {x.name!r}" if x.origins else ""
                warnings.append(f"the weights{name} of layer {node.name!r} stay float32: {problem}")
                continue
            if (key := (data.ctypes.data, data.shape, data.strides)) not in rounded:
                rounded[key] = data, data.astype(np.float16).astype(FLOAT32)
            x.data = rounded[key][1]
            fired["round weights to float16"] += 1
        return fired

    return Pass("float16", sweeps=[round_weights])


def _weights(node: Node) -> Sequence[Tensor]:
    """Biases, anchors and the like are small, and need their precision."""
    match node.layer:
        case Weighted():
            return node.inputs[1:2]
        case MatMul():
            return node.inputs
        case Gather() if len(node.inputs[0].type.dims or ()) == 2:
            return node.inputs[:1]
    return ()


def _problem(weights: Array) -> str | None:
    largest = float(np.abs(weights).max(initial=0, where=np.isfinite(weights)))
    if largest > float(_LIMITS.max):
        return f"{largest:g} would overflow float16"
    if 0 < largest < float(_LIMITS.smallest_normal):
        return f"even the largest, {largest:g}, would underflow float16"
    return None
