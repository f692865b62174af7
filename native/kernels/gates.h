// The powers of two behind SiLU and its kin, in either precision. The polynomials are minimax fits.
#pragma once

#include "vector.h"

namespace armconv {
namespace {

constexpr bool kHasShortLanes = sizeof(Lane) == 2;
constexpr int kFractionBits = kHasShortLanes ? 10 : 23, kExponentBias = kHasShortLanes ? 15 : 127;
constexpr float kLog2E = 1.44269504f;

// Adding it leaves a biased exponent in the low bits.
constexpr float kExponentRounder = 1.5f * (1 << kFractionBits) + kExponentBias;

// 2^x for |x| up to one half, from the highest term down.
#if defined(ARMCONV_HALF)
constexpr float kPowerOfTwo[]{0.0550089f, 0.2422110f, 0.6932829f, 1.f};
#else
constexpr float kPowerOfTwo[]{0.00132647273f, 0.00967151299f, 0.0555073358f, 0.240222424f, 0.693147004f, 1.f};
#endif
constexpr int kPowerTerms = sizeof kPowerOfTwo / sizeof *kPowerOfTwo;

// Fused also in the integer kernels, where the compiler may not do so by itself.
ALWAYS_INLINE Vector times_plus(Vector a, Vector b, Vector c) {
#if defined(ARMCONV_X86) && !defined(ARMCONV_HALF)
  return ARMCONV_X86(fmadd_ps)(a, b, c);
#elif defined(ARMCONV_NEON)
  return vfmaq_f32(c, a, b);
#else
  return a * b + c;
#endif
}

template <class... Rest>
ALWAYS_INLINE Vector polynomial(Vector x, float highest, Rest... rest) {
  Vector total = splat(highest);
  ((total = times_plus(total, x, splat(rest))), ...);
  return total;
}

// 2^power = scale * fraction, for a power in [-kExponentBias, kExponentBias + 1]. The scale is 0 at one end and
// infinite at the other.
struct SplitExp2 {
  Vector scale, fraction;

  ALWAYS_INLINE explicit SplitExp2(Vector power) {
    const Vector rounder = splat(kExponentRounder), shifted = power + rounder, rest = power - (shifted - rounder);
    scale = Vector(UnsignedBits(shifted) << kFractionBits);
    fraction = splat(kPowerOfTwo[0]);
    UNROLL for (int term = 1; term < kPowerTerms; ++term) fraction =
        times_plus(fraction, rest, splat(kPowerOfTwo[term]));
  }
};

// x * sigmoid(gate).
ALWAYS_INLINE Vector gated(Vector x, Vector gate) {
  const SplitExp2 e(clamp(gate * splat(-kLog2E), -kExponentBias, kExponentBias + 1));
  return x / (e.scale * e.fraction + splat(1));
}

}  // namespace
}  // namespace armconv
