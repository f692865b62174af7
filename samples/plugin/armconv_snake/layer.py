"""The layer. Files store it by its class name and fields."""

from dataclasses import dataclass

import numpy as np

from armconv import ModelError
from armconv.graph import Array, Layer, Tensor, TensorType
from armconv.layers.checks import require_floats


@dataclass(frozen=True)
class Snake(Layer):
    """gain * (x + sin(frequency * x) ** 2 / frequency)"""

    frequency: float
    gain: float = 1.0

    def infer(self, x: Tensor) -> TensorType:
        require_floats(x)
        if not self.frequency:
            raise ModelError("the frequency cannot be 0")
        return x.type

    def evaluate(self, x: Array) -> Array:
        return self.gain * (x + np.sin(self.frequency * x) ** 2 / self.frequency)
