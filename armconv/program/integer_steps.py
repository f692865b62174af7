"""The operations on quantised tensors. Their results are the same on every CPU."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import TypeAlias

from armconv.graph import Extent
from armconv.program.steps import Function, Geometry, Target
from armconv.program.views import View


class Rounding(IntEnum):
    """The quantised layers' rules, under the same names."""

    DOUBLE = 0
    Q15 = 1
    HALF_AWAY = 2
    HALF_EVEN = 3


@dataclass(frozen=True, slots=True)
class Requantized:
    """Where integer results go: multiplied by a factor and rounded, plus the zero point, and clamped.

    `factors`, float64, and `exponents`, int32, have the view's shape. The factor is factors * 2**exponents. Under
    DOUBLE and Q15 it is the rule's whole fraction and its power of two, and otherwise the exponents are zero.
    """

    view: View
    factors: View
    exponents: View
    rounding: Rounding
    zero_point: int
    low: int
    high: int

    @property
    def views(self) -> list[View]:
        return [self.view, self.factors, self.exponents]

    def with_views(self, views: Sequence[View]) -> "Requantized":
        return replace(self, view=views[0], factors=views[1], exponents=views[2])


@dataclass(frozen=True, slots=True)
class Dequantized:
    """Where sums go as float32(sums) * (scale * scales) + bias. `scale` is a scalar, the others one per channel."""

    target: Target
    scale: View
    scales: View
    bias: View

    @property
    def views(self) -> list[View]:
        return self.target.views

    def with_views(self, views: Sequence[View]) -> "Dequantized":
        return replace(self, target=self.target.with_views(views))


@dataclass(frozen=True, slots=True)
class Sums:
    """Where sums go as they are: int32, which wraps, for 8-bit operands, or int64 for any."""

    view: View

    @property
    def views(self) -> list[View]:
        return [self.view]

    def with_views(self, views: Sequence[View]) -> "Sums":
        return Sums(*views)


@dataclass(frozen=True, slots=True)
class Activated:
    """Where sums go as bytes: function(float32(sums) * scales) * gains, rounding halves to even, plus the zero point.

    `scales` and `gains` are constant, with one value per channel. The function is CLIP, LEAKY_RELU, SILU, HARD_SWISH or
    GELU.
    """

    view: View
    scales: View
    function: Function
    alpha: float
    beta: float
    gains: View
    zero_point: int

    @property
    def views(self) -> list[View]:
        return [self.view]

    def with_views(self, views: Sequence[View]) -> "Activated":
        return replace(self, view=views[0])


IntegerResult: TypeAlias = Requantized | Dequantized | Sums | Activated


@dataclass(frozen=True, slots=True)
class IntegerConvolve:
    """Convolve on x less its zero point, a scalar, and weights less theirs, one per output channel.

    Unless the result is int64 Sums, x has 8 bits and dense rows, and factors are constant and vary only by channel.
    """

    x: View
    zero_point: View
    weights: View
    weight_zero_points: View
    bias: View
    geometry: Geometry
    result: IntegerResult


@dataclass(frozen=True, slots=True)
class IntegerPooling:
    """Pooling: the MAX of 8-bit integers, or the ADD of 8-bit or 16-bit ones into int32."""

    x: View
    function: Function
    geometry: Geometry
    y: View


@dataclass(frozen=True, slots=True)
class Requantize:
    """x, of any type, less its zero point."""

    x: View
    zero_point: Extent
    y: Requantized


@dataclass(frozen=True, slots=True)
class Term:
    """An 8-bit operand less its zero point. In a sum it has a factor, in the form that Requantized describes."""

    view: View
    zero_point: int
    factor: float = 0.0
    exponent: int = 0


@dataclass(frozen=True, slots=True)
class IntegerBinary:
    """The QuantizedBinary layer on 8 bits, under DOUBLE or HALF_EVEN."""

    function: Function
    a: Term
    b: Term
    y: Requantized


@dataclass(frozen=True, slots=True)
class ToBytes:
    """The Quantize layer, from float32 to 8 bits."""

    x: View
    scale: float
    zero_point: int
    rounding: Rounding
    y: View


@dataclass(frozen=True, slots=True)
class ProductToBytes:
    """x * first * second, rounding halves to even, plus the zero point. All are [outer, rows, 16 or more]."""

    x: View
    first: View
    second: View
    zero_point: int
    y: View


@dataclass(frozen=True, slots=True)
class FromBytes:
    """The Dequantize layer, from 8 bits."""

    x: View
    scale: float
    zero_point: int
    y: View


@dataclass(frozen=True, slots=True)
class ToBytesDynamically:
    """The DynamicQuantize layer."""

    x: View
    y: View
    scale: View
    zero_point: View


@dataclass(frozen=True, slots=True)
class Translate:
    """y = entries[the bits of x], all of 8 bits."""

    x: View
    entries: View
    y: View


@dataclass(frozen=True, slots=True)
class IntegerSoftmax:
    """The QuantizedSoftmax layer on each row of [rows, n], given its 256 `exponentials` as int32."""

    x: View
    exponentials: View
    y: View


@dataclass(frozen=True, slots=True)
class BlockMultiply:
    """The BlockDense layer on x, [rows, depth], into [1, 1, rows, outputs]. All but x are constant."""

    x: View
    codes: View
    scales: View
    zero_points: View
    bias: View
    bits: int
    block: int
    rounds: bool
    y: Target
