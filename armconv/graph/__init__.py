"""The layer graph: types, tensors, nodes and the contract that a layer fulfils."""

from armconv.graph.graph import Graph, Node, Origin, Tensor
from armconv.graph.layer import LAYERS, Layer
from armconv.graph.shapes import UNKNOWN, Dim, Shape, Unknown, UnknownRankError
from armconv.graph.types import BOOL, FLOAT32, INT32, INT64, Array, DType, Quantization, TensorType
from armconv.graph.verify import verify

__all__ = [
    "BOOL",
    "FLOAT32",
    "INT32",
    "INT64",
    "LAYERS",
    "UNKNOWN",
    "Array",
    "DType",
    "Dim",
    "Graph",
    "Layer",
    "Node",
    "Origin",
    "Quantization",
    "Shape",
    "Tensor",
    "TensorType",
    "Unknown",
    "UnknownRankError",
    "verify",
]
