"""Strided views of buffers. Transposes, slices, broadcasts and most reshapes only make a new view."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import accumulate

import numpy as np

from armconv.graph import DType


class DataType(IntEnum):
    FLOAT32 = 0
    FLOAT16 = 1
    FLOAT64 = 2
    BOOL = 3
    INT8 = 4
    INT16 = 5
    INT32 = 6
    INT64 = 7
    UINT8 = 8
    UINT16 = 9
    UINT32 = 10
    UINT64 = 11

    @staticmethod
    def of(dtype: DType) -> "DataType":
        return DATA_TYPES[dtype]

    @property
    def dtype(self) -> DType:
        return np.dtype(self.name.lower())


DATA_TYPES = {type.dtype: type for type in DataType}


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(accumulate(reversed(shape), operator.mul, initial=1))[-2::-1]


@dataclass(frozen=True, slots=True)
class View:
    """Elements of one buffer. The offset and strides count elements; a stride may be zero or negative."""

    buffer: int
    type: DataType
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def has_dense_rows(self) -> bool:
        """Whether the elements along the last axis are adjacent, as vector kernels need."""
        return not self.shape or self.shape[-1] == 1 or self.strides[-1] == 1

    def restrided(self, shape: Sequence[int], strides: Sequence[int], shift: int = 0) -> "View":
        return View(self.buffer, self.type, self.offset + shift, tuple(shape), tuple(strides))

    def transposed(self, permutation: Sequence[int]) -> "View":
        return self.restrided([self.shape[axis] for axis in permutation], [self.strides[axis] for axis in permutation])

    def sliced(self, axis: int, cut: slice) -> "View":
        kept, shape, strides = range(self.shape[axis])[cut], list(self.shape), list(self.strides)
        shape[axis], strides[axis] = len(kept), strides[axis] * (kept.step if len(kept) > 1 else 1)
        return self.restrided(shape, strides, kept.start * self.strides[axis] if kept else 0)

    def at(self, *indices: int) -> "View":
        """Index the leading axes."""
        shift = sum(index * stride for index, stride in zip(indices, self.strides, strict=False))
        return self.restrided(self.shape[len(indices) :], self.strides[len(indices) :], shift)

    def unsqueezed(self, axis: int) -> "View":
        shape, strides = self.shape, self.strides
        return self.restrided((*shape[:axis], 1, *shape[axis:]), (*strides[:axis], 0, *strides[axis:]))

    def broadcast(self, shape: tuple[int, ...]) -> "View":
        if shape == self.shape:
            return self
        own = [0 if size == 1 else stride for size, stride in zip(self.shape, self.strides, strict=True)]
        return self.restrided(shape, [0] * (len(shape) - len(own)) + own)

    def reshaped(self, shape: Sequence[int]) -> "View | None":
        """The same elements in the same order, or None if no strides can describe that."""
        if not self.size or self.strides == dense_strides(self.shape):
            return self.restrided(shape, dense_strides(shape))
        ((sizes, run_strides),) = _runs([self], len(self.shape))
        runs = list(zip(sizes, run_strides, strict=True))
        strides, left, stride = [], 1, 1
        for size in reversed(shape):
            if left == 1 and size > 1:
                left, stride = runs.pop()
            if left % size:
                return None
            strides.append(stride)
            left, stride = left // size, stride * size
        return self.restrided(shape, strides[::-1])


def merge_axes(views: Sequence[View], keep: int = 0) -> list[View]:
    """Views of one shape with as few axes as all of them allow; the last `keep` axes stay as they are."""
    count = len(views[0].shape) - keep
    return [
        view.restrided((*sizes, *view.shape[count:]), (*strides, *view.strides[count:]))
        for view, (sizes, strides) in zip(views, _runs(views, count), strict=True)
    ]


def _runs(views: Sequence[View], count: int) -> list[tuple[list[int], list[int]]]:
    """The sizes and strides of the first `count` axes, merged wherever each view steps evenly across two."""
    sizes: list[int] = []
    innermost: list[int] = []
    for axis, size in enumerate(views[0].shape[:count]):
        if size == 1:
            continue
        if sizes and all(view.strides[innermost[-1]] == view.strides[axis] * size for view in views):
            sizes[-1], innermost[-1] = sizes[-1] * size, axis
        else:
            sizes.append(size)
            innermost.append(axis)
    return [(sizes, [view.strides[axis] for axis in innermost]) for view in views]
