// From sums to results. Each rule multiplies one vector of a panel's row by its factors.
#pragma once

#include "int8_vector.h"

namespace armconv {
namespace {

struct FixedPoint {
  Bits fraction, exponent;

  static ALWAYS_INLINE FixedPoint of(const Factors& f, int v) {
    return {read<Bits>(f.fixed.fractions + v * kLanes), read<Bits>(f.fixed.exponents + v * kLanes)};
  }
};

struct Double : FixedPoint {
  ALWAYS_INLINE Bits operator()(Bits x) const {
    const Bits left = exponent & (exponent > 0), right = left - exponent, limit = INT32_MAX >> left;
    const Bits raised = x > limit    ? Bits{} + INT32_MAX
                        : x < ~limit ? Bits{} + INT32_MIN
                                     : Bits(UnsignedBits(x) << left);
    const Bits product = multiply_fraction(raised, fraction), mask = INT32_MAX >> (31 - right);
    return (product >> right) - ((product & mask) > (mask >> 1) - (product >> 31));
  }
};

struct DoubleSmall : FixedPoint {
  ALWAYS_INLINE Bits operator()(Bits x) const {
    const Bits product = multiply_fraction(x, fraction);
    return shift_half_up(product + (product >> 31), exponent);
  }
};

// Negative halves may round either way, since they are clamped away.
#if defined(ARMCONV_X86)
struct DoubleRectified {
  Packed even, odd, even_nudge, odd_nudge;
  Bits shift;

  // Two roundings upwards are one addition, and then only the high half of each product matters.
  static ALWAYS_INLINE DoubleRectified of(const Factors& f, int v) {
    const FixedPoint p = FixedPoint::of(f, v);
    const Packed half = Packed{} + (1 << 30), right = Packed(-p.exponent);
    auto nudge = [&](Packed bits) INLINED { return half + (half << (bits & 0xffffffff)); };
    return {Packed(p.fraction), odd_lanes(p.fraction), nudge(right), nudge(odd_lanes(Bits(right))), ~p.exponent};
  }

  ALWAYS_INLINE Bits operator()(Bits x) const {
    return interleave_tops(even_products(Packed(x), even) + even_nudge, even_products(odd_lanes(x), odd) + odd_nudge) >>
           shift;
  }
};
#else
struct DoubleRectified : FixedPoint {
  ALWAYS_INLINE Bits operator()(Bits x) const { return shift_half_up(multiply_fraction(x, fraction), exponent); }
};
#endif

struct HalfEven {
  Vector factor;

  static ALWAYS_INLINE HalfEven of(const Factors& f, int v) { return {load(f.singles + v * kLanes)}; }
  ALWAYS_INLINE Bits operator()(Bits x) const { return round_half_even(to_float(x) * factor); }
};

struct HalfAway {
  const double* factors;

  static ALWAYS_INLINE HalfAway of(const Factors& f, int v) { return {f.doubles + v * kLanes}; }

  // Rounding twice the product towards zero keeps all that the rule needs.
  ALWAYS_INLINE Bits operator()(Bits x) const {
    typedef double Doubles __attribute__((vector_size(4 * kLanes)));
    typedef int32_t Half __attribute__((vector_size(2 * kLanes)));
    const Doubles limit = Doubles{} + 0x1p16;
    Half halves[2];
    write(halves, x);
    UNROLL for (int i = 0; i < 2; ++i) {
      const Doubles y = __builtin_convertvector(halves[i], Doubles) * (read<Doubles>(factors + i * kLanes / 2) * 2);
      halves[i] = __builtin_convertvector(y > -limit ? (y < limit ? y : limit) : -limit, Half);
    }
    const Bits twice = read<Bits>(halves);
    return (twice + 1 + (twice >> 31)) >> 1;
  }
};

// A rule for a whole row.
template <class R>
struct RowRule {
  R parts[kVectors];

  ALWAYS_INLINE explicit RowRule(const Factors& factors) {
    UNROLL for (int v = 0; v < kVectors; ++v) parts[v] = R{R::of(factors, v)};
  }

  ALWAYS_INLINE Row operator()(Row row) const {
    UNROLL for (int v = 0; v < kVectors; ++v) row.v[v] = parts[v](row.v[v]);
    return row;
  }
};

template <class Body>
ALWAYS_INLINE void with_rule(Rule rule, const Factors& factors, Body body) {
  // clang-format off
  switch (rule) {
    case Rule::kDouble:          return body(RowRule<Double>(factors));
    case Rule::kDoubleSmall:     return body(RowRule<DoubleSmall>(factors));
    case Rule::kDoubleRectified: return body(RowRule<DoubleRectified>(factors));
    case Rule::kHalfAway:        return body(RowRule<HalfAway>(factors));
    case Rule::kHalfEven:        return body(RowRule<HalfEven>(factors));
  }
  // clang-format on
}

}  // namespace
}  // namespace armconv
