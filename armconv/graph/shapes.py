"""Dimensions that may be unknown, and arithmetic on shapes made of them."""

from collections.abc import Iterable, Sequence
from enum import Enum
from itertools import zip_longest
from typing import TypeAlias, TypeGuard

from armconv.errors import ShapeError, UnsupportedError


class Unknown(Enum):
    """A size that only a run decides. It absorbs arithmetic.

    `UNKNOWN == UNKNOWN` holds so that types compare, yet two unknown sizes may differ:
    equal shapes prove equal sizes only if `is_static`.
    """

    UNKNOWN = "?"

    def _absorb(self, _: object = None) -> "Unknown":
        return self

    __add__ = __sub__ = __mul__ = __floordiv__ = __mod__ = __neg__ = _absorb
    __radd__ = __rsub__ = __rmul__ = __rfloordiv__ = __rmod__ = __add__

    def __repr__(self) -> str:
        return "?"

    __str__ = __repr__


UNKNOWN = Unknown.UNKNOWN
Dim: TypeAlias = int | Unknown
Shape: TypeAlias = tuple[Dim, ...]


class UnknownRankError(UnsupportedError):
    """Something needs the rank of a tensor whose rank only a run decides."""


def is_static(shape: Sequence[Dim]) -> TypeGuard[tuple[int, ...]]:
    return UNKNOWN not in shape


def product(dims: Iterable[Dim]) -> Dim:
    total: Dim = 1
    for dim in dims:
        total = total * dim
    return total


def differ(a: Dim, b: Dim) -> bool:
    """Whether two sizes are known to be unequal."""
    return a is not UNKNOWN and b is not UNKNOWN and a != b


def unify(a: Dim, b: Dim, what: str) -> Dim:
    """The one size that both stand for."""
    if differ(a, b):
        raise ShapeError(f"{what} differ: {a} and {b}")
    return b if a is UNKNOWN else a


def broadcast(*shapes: Sequence[Dim]) -> Shape:
    """NumPy's broadcasting rule."""
    result: list[Dim] = []
    for dims in zip_longest(*map(reversed, shapes), fillvalue=1):
        sizes = set(dims) - {1, UNKNOWN}
        if len(sizes) > 1:
            raise ShapeError(f"shapes {' and '.join(str(list(shape)) for shape in shapes)} do not broadcast")
        otherwise = UNKNOWN if UNKNOWN in dims else 1
        result.append(sizes.pop() if sizes else otherwise)
    return tuple(reversed(result))


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ShapeError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def normalize_axes(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    result = tuple(normalize_axis(axis, rank) for axis in axes)
    if len(set(result)) < len(result):
        raise ShapeError(f"axes {list(result)} name one axis twice")
    return result


def with_dim(shape: Shape, axis: int, size: Dim) -> Shape:
    axis = normalize_axis(axis, len(shape))
    return (*shape[:axis], size, *shape[axis + 1 :])


def inverse_permutation(permutation: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(permutation)), key=permutation.__getitem__))
