"""A program multiplies by the floats that a graph's int8 weights stand for. A file holds only the int8."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from armconv.graph import FLOAT32, Array, Graph
from armconv.layers import Dequantize
from armconv.program.constants import SMALL_BYTES
from armconv.serializer.records import Scaling

_COMPARED_FIRST = 64


def expanded(codes: Array, scaling: Scaling) -> Array:
    scales = np.frombuffer(scaling.scales, FLOAT32)
    floats: Array = codes.reshape(-1, len(scales), scaling.run) * scales[:, None]
    return floats.ravel()


def scaled_constants(graph: Graph, constants: Sequence[Array]) -> dict[int, tuple[Array, Scaling]]:
    """By its index, each constant that some int8 of the graph give exactly."""
    candidates: dict[tuple[int, bytes], list[int]] = {}
    for index, array in enumerate(constants):
        if array.dtype == FLOAT32 and array.nbytes > SMALL_BYTES:
            candidates.setdefault(_fingerprint(array), []).append(index)
    found = {}
    for codes, scaling in _dequantized(graph):
        floats = expanded(codes, scaling)
        for index in candidates.get(_fingerprint(floats), ()):
            if np.array_equal(constants[index].ravel().view(np.uint32), floats.view(np.uint32)):
                found[index] = codes, scaling
    return found


def _fingerprint(array: Array) -> tuple[int, bytes]:
    return array.size, array.flat[:_COMPARED_FIRST].tobytes()


def _dequantized(graph: Graph) -> Iterator[tuple[Array, Scaling]]:
    for node in graph.nodes():
        for inner in node.subgraphs:
            yield from _dequantized(inner)
        if isinstance(node.layer, Dequantize):
            codes, quant = node.inputs[0].data, node.inputs[0].quant
            if quant and codes is not None and codes.dtype == np.int8 and codes.size:
                run = codes.size if quant.axis is None else math.prod(codes.shape[quant.axis :][1:])
                yield codes, Scaling(np.array(quant.scales, FLOAT32).tobytes(), run)
