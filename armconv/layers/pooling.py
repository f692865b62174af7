"""Maximum and average pooling."""

import math
from dataclasses import dataclass
from functools import reduce
from typing import Literal

import numpy as np

from armconv import limits
from armconv.graph import Array, Layer, Tensor, TensorType
from armconv.layers.checks import require_kind, require_per_tensor, require_rank
from armconv.layers.reduction import value_range
from armconv.layers.window import Window


@dataclass(frozen=True)
class Pool(Layer):
    """Channels last. A maximum ignores padding, and is the lowest finite value where a window has no cell.

    With `count_padding` an average divides by the declared padding too, but never by the overhang.
    """

    op: Literal["max", "average"]
    window: Window
    count_padding: bool = False

    @property
    def kind(self) -> str:
        return f"{self.op.title()}Pool"

    def infer(self, x: Tensor) -> TensorType:
        require_per_tensor(x)
        if self.op == "average":
            require_kind(x, "f")
        batch, *sizes, channels = require_rank(x, self.window.rank + 2)
        return x.type.with_shape((batch, *self.window.output_shape(sizes), channels))

    def counts(self, axis: int, size: int) -> Array:
        """How many cells each window averages along one spatial axis."""
        window = self.window
        before, after = window.axis_pads(axis, size)
        starts = np.arange(window.output_size(axis, size)) * window.strides[axis] - before
        bounds = (-before, size + after) if self.count_padding else (0, size)
        first, end = ((-((starts - bound) // window.dilations[axis])).clip(0, window.kernel[axis]) for bound in bounds)
        return np.asarray(end - first)

    def divisors(self, sizes: tuple[int, ...]) -> Array:
        """How many cells each window averages: [*output, 1]."""
        limits.TABLE.check(math.prod(map(self.window.output_size, range(len(sizes)), sizes)), "the pooled size")
        return reduce(np.multiply.outer, [self.counts(axis, size) for axis, size in enumerate(sizes)])[..., None]

    def evaluate(self, x: Array) -> Array:
        if self.op == "max":
            return self._maxima(x)
        wide = x.astype(np.promote_types(x.dtype, np.float32), copy=False)
        total = reduce(np.add, (cells for _, cells in self.window.taps(wide, 0)))
        return np.asarray(total / self.divisors(x.shape[1:-1]).astype(wide.dtype), x.dtype)

    def _maxima(self, x: Array) -> Array:
        lowest, _ = value_range(x.dtype)
        y: Array = reduce(np.maximum, (cells for _, cells in self.window.taps(x, lowest)))
        if x.dtype.kind != "f":
            return y
        has_cells = reduce(np.logical_and.outer, [self.counts(*axis) > 0 for axis in enumerate(x.shape[1:-1])])
        return np.where(has_cells[..., None], y, np.finfo(x.dtype).min)
