"""A net's inputs: the tops of its Input layers, and of the data layers that the caller stands in for."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from armconv.errors import InputError, ModelError, located
from armconv.graph import FLOAT32, TensorType
from armconv.parsers.caffe.prototxt import BlobShape, LayerSpec
from armconv.parsers.caffe.text import Positive, read_fields
from armconv.parsers.caffe.wiring import DATA_LAYERS, Step, Value
from armconv.parsers.request import Request

INPUT_LAYERS = DATA_LAYERS | {"Input"}


@dataclass(frozen=True, kw_only=True)
class _Input:
    shape: tuple[BlobShape, ...] = ()


@dataclass(frozen=True, kw_only=True)
class _MemoryData:
    batch_size: Positive
    channels: Positive
    height: Positive
    width: Positive


def input_types(request: Request, steps: Sequence[Step], needed: Collection[Value]) -> dict[Value, TensorType]:
    """A data layer's top that nothing needs, such as the labels, is no input."""
    declared: dict[Value, TensorType] = {}
    for step in steps:
        layer = step.layer
        if layer.type not in INPUT_LAYERS:
            continue
        with located(layer.place):
            for value, shape in zip(step.outputs, _declared_shapes(layer), strict=False):
                if layer.type == "Input" or value in needed or value.blob in request.input_shapes:
                    declared[value] = TensorType(FLOAT32, shape)
        if layer.type != "Input" and "transform_param" in layer.settings:
            request.warnings.append(f"the transform_param of {layer.name!r} is left out; apply it to the input")
    types = request.input_types({value.blob: type for value, type in declared.items()})
    for name, type in types.items():
        if type.dims is None or min(type.static_shape, default=1) < 1:
            raise InputError(f"input {name!r} has no fixed shape; give one, as in --input-shape {name}=1,3,224,224")
    return {value: types[value.blob] for value in declared}


def _declared_shapes(layer: LayerSpec) -> Sequence[tuple[int, ...] | None]:
    count = len(layer.top)
    if layer.type == "MemoryData":
        data = _MemoryData(**read_fields(_MemoryData, layer.slot("memory_data_param")))
        return [(data.batch_size, data.channels, data.height, data.width), *[(data.batch_size,)] * count]
    shapes = [shape.dim for shape in _Input(**read_fields(_Input, layer.slot("input_param"))).shape]
    if len(shapes) not in (0, 1, count):
        raise ModelError(f"{len(shapes)} shapes do not suit {count} inputs")
    return shapes * (count // len(shapes)) if shapes and count else [None] * count
