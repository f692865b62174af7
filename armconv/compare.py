"""Whether a tensor equals the expected one, and how far off it is."""

from dataclasses import dataclass

import numpy as np

from armconv.errors import InputError
from armconv.graph import Array, Quantization, TensorType
from armconv.layers import Dequantize

DEFAULT_SHARE = 1e-4
"""Without an `atol`, a float may be off by this share of the largest expected value."""


@dataclass(frozen=True)
class Tolerance:
    """A value passes if |got - expected| <= atol + rtol * |expected|. Integers are exact by default.

    An infinity passes only against itself. NaN never does, unless `equal_nan` is set and both have it.
    """

    atol: float | None = None
    rtol: float = 0.0
    equal_nan: bool = False

    def __post_init__(self) -> None:
        for name, value in (("atol", self.atol or 0), ("rtol", self.rtol)):
            if not 0 <= value < np.inf:
                raise InputError(f"{name} must be a finite number, zero or more, not {value}")


@dataclass(frozen=True)
class Comparison:
    """`problem` is empty if the tensor passed. The errors are over the finite values; None if the shapes differ."""

    problem: str
    mismatches: int
    atol: float | None = None
    max_absolute_error: float | None = None
    max_relative_error: float | None = None

    @property
    def passed(self) -> bool:
        return not self.problem


def real_values(array: Array, quant: Quantization | None) -> Array:
    if quant is None:
        return array
    return Dequantize().evaluate_typed([TensorType(array.dtype, array.shape, quant)], [array])


def compare(got: Array, expected: Array, tolerance: Tolerance) -> Comparison:
    if got.shape != expected.shape:
        return Comparison(f"its shape is {list(got.shape)}, but {list(expected.shape)} is expected", expected.size)
    # float64 would blur 64-bit integers.
    wide = np.longdouble if got.dtype.kind != "f" and got.dtype.itemsize == 8 else np.float64
    values, truth = got.astype(wide).ravel(), expected.astype(wide).ravel()
    finite = np.isfinite(values) & np.isfinite(truth)
    errors, sizes = np.abs(values[finite] - truth[finite]), np.abs(truth[finite])
    atol = _default_share(got) * float(sizes.max(initial=0)) if tolerance.atol is None else tolerance.atol
    wrong = values != truth
    wrong[finite] = errors > atol + tolerance.rtol * sizes
    if tolerance.equal_nan:
        wrong &= ~(np.isnan(values) & np.isnan(truth))
    problem = ""
    if count := int(wrong.sum()):
        severity = np.where(wrong, np.inf, 0)
        severity[finite] = np.where(wrong[finite], errors, 0)
        worst = np.unravel_index(severity.argmax(), got.shape)
        place = [int(index) for index in worst]
        problem = f"{count} of {got.size} values differ; at {place} it is {got[worst]!s}, not {expected[worst]!s}"
    relative = errors[sizes > 0] / sizes[sizes > 0]
    return Comparison(problem, count, atol, float(errors.max(initial=0)), float(relative.max(initial=0)))


def _default_share(got: Array) -> float:
    return max(DEFAULT_SHARE, 2 * float(np.finfo(got.dtype).eps)) if got.dtype.kind == "f" else 0.0
