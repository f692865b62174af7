"""A builder whose layers become those of Arm NN, through one rule per armconv layer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from armconv.errors import UnsupportedError
from armconv.graph import BOOL, FLOAT32, Array, DType, Layer, Tensor, TensorType
from armconv.layers import Builder
from armconv.serializer.armnn import schema
from armconv.serializer.armnn.descriptors import ComparisonDescriptor, ReshapeDescriptor
from armconv.serializer.armnn.enums import ComparisonOperation, LayerType
from armconv.serializer.armnn.slots import TensorInfo
from armconv.serializer.armnn.tensors import const_tensor, tensor_info

_Rule = TypeVar("_Rule", bound=Callable[..., Tensor | Sequence[Tensor]])
_RULES: dict[type[Layer], Callable[..., Tensor | Sequence[Tensor]]] = {}


def writes(*layers: type[Layer]) -> Callable[[_Rule], _Rule]:
    """Register `rule(g, layer, output type, *inputs)`. It emits Arm NN layers, or adds simpler armconv layers.

    Its result may have any shape with the right elements in the right order.
    """

    def register(rule: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(layers, rule))
        return rule

    return register


@dataclass(frozen=True, eq=False)
class Step:
    """An Arm NN layer that has no index yet. `caveat` says why release 20.08 does not do it justice."""

    table: schema.LayerTable | type[schema.Input] | type[schema.Output]
    name: str
    inputs: Sequence[Tensor]
    outputs: dict[Tensor, TensorInfo]
    caveat: str = ""

    @property
    def layer_type(self) -> LayerType:
        return LayerType[(self.table if isinstance(self.table, type) else type(self.table)).__name__]


class Emitter(Builder):
    """Constants and reshapes are emitted only once a layer reads them, so ranks above Arm NN's limit can pass by."""

    def __init__(self) -> None:
        super().__init__(unpack=True)
        self.steps: dict[Tensor, Step] = {}
        self.warnings: list[str] = []
        self._viewed: dict[Tensor, Tensor] = {}
        self._stored: dict[tuple[Tensor, tuple[int, ...]], Tensor] = {}

    @property
    def name(self) -> str:
        """That of the source layer being written."""
        return self.sources[0] if self.sources else "layer"

    def add_many(self, layer: Layer, *inputs: Tensor) -> tuple[Tensor, ...]:
        types = layer.output_types(inputs)
        if folded := self._fold(layer, inputs, types):
            return folded
        if type(layer) not in _RULES:
            raise UnsupportedError(layer.kind)
        if not all(x.is_static for x in (*types, *(x.type for x in inputs))):
            raise UnsupportedError("a shape that only a run decides")
        results = _RULES[type(layer)](self, layer, types[0], *inputs)
        pairs = zip([results] if isinstance(results, Tensor) else results, types, strict=True)
        return tuple(self.view(y, type.static_shape) for y, type in pairs)

    def view(self, x: Tensor, shape: Sequence[int], dtype: DType | None = None) -> Tensor:
        """The same elements in another shape, or under another type that is stored alike."""
        type = TensorType(dtype or x.dtype, tuple(shape), x.quant)
        if type == x.type:
            return x
        viewed = Tensor(type, None if x.data is None else x.data.reshape(shape))
        self._viewed[viewed] = self._viewed.get(x, x)
        return viewed

    def emit(self, table: schema.LayerTable, result: TensorType, *inputs: Tensor, caveat: str = "") -> Tensor:
        return self.emit_many(table, [result], *inputs, caveat=caveat)[0]

    def emit_many(
        self, table: schema.LayerTable, results: Sequence[TensorType], *inputs: Tensor, caveat: str = ""
    ) -> list[Tensor]:
        if any(type.quant and type.quant.axis is not None for type in (*results, *(x.type for x in inputs))):
            raise UnsupportedError("values with a scale per channel")
        outputs = {Tensor(type): tensor_info(type) for type in results}
        step = Step(table, self.name, [self.stored(x) for x in inputs], outputs, caveat)
        self.steps.update(dict.fromkeys(outputs, step))
        return list(outputs)

    def stored(self, x: Tensor) -> Tensor:
        """The output slot that holds `x` in its own shape."""
        source, shape = self._viewed.get(x, x), x.type.static_shape or (1,)
        if (source, shape) not in self._stored:
            slot = source if source.data is None else self._row(source.data, x.type)
            if slot is not source or (slot.shape or (1,)) != shape:
                reshape = schema.Reshape(ReshapeDescriptor(shape))
                caveat = "it cannot reshape booleans" if slot.dtype == BOOL else ""
                slot = self.emit(reshape, slot.type.with_shape(shape), slot, caveat=caveat)
            self._stored[source, shape] = slot
        return self._stored[source, shape]

    def _row(self, values: Array, type: TensorType) -> Tensor:
        """A constant. Later releases permute each as if it were depthwise weights, and only a row keeps its order."""
        row = values.reshape(1, 1, 1, -1)
        if type.dtype == BOOL:  # No backend has constants of these.
            operands = self.constant(np.zeros((1, 1, 1, 1), FLOAT32)), self.constant(row, FLOAT32)
            differs = schema.Comparison(ComparisonDescriptor(ComparisonOperation.NOT_EQUAL))
            return self.emit(differs, type.with_shape(row.shape), *operands)
        return self.emit(schema.Constant(const_tensor(row, type.quant)), type.with_shape(row.shape))
