"""What all layers of an .armnn file share: their slots, and the types and values of tensors."""

from typing import Annotated, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from armconv.serializer.armnn.enums import DataType, LayerType
from armconv.serializer.tables import Foreign

U32: TypeAlias = Annotated[int, "<I"]
I32: TypeAlias = Annotated[int, "<i"]
F32: TypeAlias = Annotated[float, "<f"]

UNRANKED, RANKED, SCALAR = range(3)
"""The values of `TensorInfo.dimensionality`."""


class TensorInfo(Foreign):
    dimensions: tuple[U32, ...] = ()
    data_type: DataType = DataType.FLOAT16
    quantization_scale: F32 = 1.0
    quantization_offset: I32 = 0
    quantization_scales: tuple[F32, ...] | None = None
    quantization_dim: U32 = 0
    dimensionality: U32 = RANKED
    dimension_specificity: tuple[bool, ...] | None = None
    is_constant: bool = False


class ByteData(Foreign):
    data: Annotated[NDArray[np.int8], "<b"]


class ShortData(Foreign):
    data: Annotated[NDArray[np.int16], "<h"]


class IntData(Foreign):
    data: Annotated[NDArray[np.int32], "<i"]


class LongData(Foreign):
    data: Annotated[NDArray[np.int64], "<q"]


class ConstTensor(Foreign):
    """`data` holds the elements' bits as integers of their width. Release 20.08 leaves int8 data without a tag."""

    info: TensorInfo
    data: ByteData | ShortData | IntData | LongData = ByteData(np.zeros(0, np.int8))


class Connection(NamedTuple):
    layer: int
    slot: int


class InputSlot(Foreign):
    index: U32
    connection: Annotated[Connection, "<II"]
    is_overridden: bool = False
    overridden_tensor_info: TensorInfo | None = None


class OutputSlot(Foreign):
    index: U32
    tensor_info: TensorInfo


class LayerBase(Foreign):
    index: U32 = 0
    layer_name: str = ""
    layer_type: Annotated[LayerType, "<I"] = LayerType.Addition
    input_slots: tuple[InputSlot, ...] = ()
    output_slots: tuple[OutputSlot, ...] = ()


class BindableLayerBase(Foreign):
    base: LayerBase
    layer_binding_id: I32 = 0
