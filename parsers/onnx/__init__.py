"""The ONNX parser. Importing a module of handlers registers them."""

from armconv.errors import located
from armconv.files import map_file
from armconv.graph import Graph, Origin
from armconv.layers import Builder
from armconv.parsers.onnx import (  # noqa: F401
    control,
    convolution,
    elementwise,
    fourier,
    indexing,
    linear,
    movement,
    normalization,
    quantized,
    recurrent,
    reduction,
    resize,
    sampling,
    values,
)
from armconv.parsers.onnx.functions import EXPANDED
from armconv.parsers.onnx.importer import Importer
from armconv.parsers.onnx.model import Model
from armconv.parsers.onnx.registry import HANDLERS
from armconv.parsers.onnx.tensors import TensorReader
from armconv.parsers.onnx.wire import Message
from armconv.parsers.request import Request

NEWEST_OPSET = 29


def parse(request: Request) -> Graph:
    model = Model(Message(memoryview(map_file(request.path))))
    if (opset := model.opsets.get("", 0)) > NEWEST_OPSET:
        request.warnings.append(f"the model uses opset {opset}, and is read as opset {NEWEST_OPSET}; validate it")
    declared = {}
    for name in model.body.inputs:
        with located(f"input {name!r}"):
            declared[name] = model.input_type(name)
    outputs = request.output_names(model.body.outputs, model.body.names)
    g = Builder()
    for name, type in request.input_types(declared).items():
        g.label(g.input(name, type), Origin(name))
    results = Importer(model, TensorReader(request.path)).run(g, list(g.inputs.values()), outputs)
    return g.finish(dict(zip(outputs, results, strict=True)))


def supported_operators() -> list[str]:
    return sorted({f"{domain}.{name}" if domain else name for domain, name in HANDLERS} | EXPANDED)
