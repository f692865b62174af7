"""LiteRT as the reference: its reference kernels, or XNNPACK for the custom operators that only it has."""

import struct
from collections.abc import Mapping, Sequence
from importlib.metadata import version

import tflite
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from armconv.graph import Array, TensorType
from armconv.parsers.request import Request
from armconv.parsers.tflite.reader import read_model

_MEDIAPIPE_OPERATORS = {"Convolution2DTransposeBias", "MaxPoolingWithArgmax2D", "MaxUnpooling2D"}
_OUTPUTS_SLOT = 8  # Of SubGraph.outputs in its table.


class Runtime:
    def __init__(self, request: Request) -> None:
        main = read_model(request.path)[0]
        self.content = request.path.read_bytes()
        self.indices = {tensor.name: index for index, tensor in enumerate(main.tensors)}
        needs_xnnpack = any(op.code in _MEDIAPIPE_OPERATORS for op in main.operators)
        self.kernels = OpResolverType.BUILTIN if needs_xnnpack else OpResolverType.BUILTIN_REF
        self.name = f"LiteRT {version('ai-edge-litert')}, {'XNNPACK' if needs_xnnpack else 'reference kernels'}"

    def run(self, inputs: Mapping[str, Array], wanted: Mapping[str, TensorType]) -> dict[str, Array]:
        """In a new interpreter, so that variables start fresh."""
        content = _with_outputs(self.content, [self.indices[name] for name in wanted])
        interpreter = Interpreter(model_content=content, experimental_op_resolver_type=self.kernels)
        for name, x in inputs.items():
            if x.ndim:  # Resizing a scalar crashes LiteRT's Arm build.
                interpreter.resize_tensor_input(self.indices[name], x.shape)
        interpreter.allocate_tensors()
        for name, x in inputs.items():
            interpreter.set_tensor(self.indices[name], x)
        interpreter.invoke()
        return {name: interpreter.get_tensor(self.indices[name]) for name in wanted}


def _with_outputs(content: bytes, tensors: Sequence[int]) -> bytes:
    """Point the graph at a longer list of outputs, appended to the file. XNNPACK keeps no other tensor."""
    graph = tflite.Model.GetRootAs(content).Subgraphs(0)
    outputs = list(dict.fromkeys([*graph.OutputsAsNumpy().tolist(), *tensors]))
    field = graph._tab.Pos + graph._tab.Offset(_OUTPUTS_SLOT)
    edited = bytearray(content + bytes(-len(content) % 4))
    struct.pack_into("<I", edited, field, len(edited) - field)
    return bytes(edited + struct.pack(f"<I{len(outputs)}i", len(outputs), *outputs))
