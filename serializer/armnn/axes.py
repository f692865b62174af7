"""Views with fewer axes. Most of Arm NN's layers take four at most."""

import math
from collections.abc import Hashable, Sequence
from itertools import groupby

from armconv.graph import Tensor
from armconv.serializer.armnn.emitter import Emitter


def around(g: Emitter, x: Tensor, axis: int) -> Tensor:
    """`x` as [everything before, axis, everything after]."""
    shape, axis = x.type.static_shape, axis % x.rank
    return g.view(x, (math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])))


def as_rows(g: Emitter, x: Tensor) -> Tensor:
    *leading, length = x.type.static_shape
    return g.view(x, (math.prod(leading), length))


def runs(shape: Sequence[int], roles: Sequence[Hashable]) -> list[list[int]]:
    """Groups of neighbouring axes that play the same role, without the axes of size one."""
    axes = [axis for axis, size in enumerate(shape) if size != 1]
    return [list(run) for _, run in groupby(axes, roles.__getitem__)]


def merged(shape: Sequence[int], groups: Sequence[Sequence[int]]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis] for axis in group) for group in groups)


def padded(shape: Sequence[int], rank: int) -> tuple[int, ...]:
    """With ones in front, as broadcasting puts them."""
    return (1,) * (rank - len(shape)) + tuple(shape)
