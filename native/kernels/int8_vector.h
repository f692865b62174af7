// Integer vectors: loading, rounding and narrowing, for each instruction set.
#pragma once

#include "int8_kernels.h"
#include "vector.h"

namespace armconv {
namespace {

constexpr int kVectors = kPanel / kLanes;  // In a panel's row.

typedef int8_t Bytes __attribute__((vector_size(kPanel)));

template <class V>
ALWAYS_INLINE V read(const void* p) {
  V v;
  __builtin_memcpy(&v, p, sizeof v);
  return v;
}

template <class V>
ALWAYS_INLINE void write(void* p, V v) {
  __builtin_memcpy(p, &v, sizeof v);
}

// The first `count` bytes.
ALWAYS_INLINE void write_bytes(void* target, Bytes v, Index count) {
  if (__builtin_expect(count >= kPanel, true)) return write(target, v);
#if defined(ARMCONV_AVX512)
  _mm_mask_storeu_epi8(target, (1 << count) - 1, __m128i(v));
#else
  typedef uint64_t Halves __attribute__((vector_size(kPanel)));
  auto* y = static_cast<uint8_t*>(target);
  uint64_t rest = Halves(v)[0];
  if (count >= 8) write(y, rest), y += 8, count -= 8, rest = Halves(v)[1];
  NO_UNROLL for (; count > 0; --count, rest >>= 8)* y++ = uint8_t(rest);
#endif
}

ALWAYS_INLINE Bits wrapping_add(Bits a, Bits b) { return Bits(UnsignedBits(a) + UnsignedBits(b)); }
ALWAYS_INLINE Vector to_float(Bits x) { return __builtin_convertvector(x, Vector); }

// A row of a panel.
struct Row {
  Bits v[kVectors];
};

struct TwoRows {
  Bytes first, second;
};

ALWAYS_INLINE bool only_saturates(const Narrowing& n) { return n.low == INT8_MIN && n.high == INT8_MAX && !n.flip; }

#if defined(ARMCONV_X86)

typedef long long Packed __attribute__((vector_size(sizeof(Bits))));  // As the intrinsics take any integers.

ALWAYS_INLINE Packed repeated_sixteen(const void* p) {
#if defined(ARMCONV_AVX512)
  return _mm512_broadcast_i32x4(read<__m128i>(p));
#else
  return _mm256_broadcastsi128_si256(read<__m128i>(p));
#endif
}

// The odd lanes, where a widening multiplication reads them.
ALWAYS_INLINE Packed odd_lanes(Bits x) { return ARMCONV_X86(shuffle_epi32)(Packed(x), _MM_PERM_DDBB); }
ALWAYS_INLINE Packed even_products(Packed a, Packed b) { return ARMCONV_X86(mul_epi32)(a, b); }

// The upper halves of 64-bit numbers, taken in turn from each.
ALWAYS_INLINE Bits interleave_tops(Packed even, Packed odd) {
#if defined(ARMCONV_AVX512)
  return Bits(_mm512_mask_shuffle_epi32(odd, 0x5555, even, _MM_PERM_DDBB));
#else
  return Bits(_mm256_blend_epi32(odd_lanes(Bits(even)), odd, 0xaa));
#endif
}

// x * fraction / 2^31, rounding halves up.
ALWAYS_INLINE Bits multiply_fraction(Bits x, Bits fraction) {
  auto doubled = [](Packed product) INLINED { return ARMCONV_X86(slli_epi64)(product + (1 << 30), 1); };
  return interleave_tops(doubled(even_products(Packed(x), Packed(fraction))),
                         doubled(even_products(odd_lanes(x), odd_lanes(fraction))));
}

// Here and below, values past +-2^15 need only stay so, and a NaN is low.
ALWAYS_INLINE Bits round_half_even(Vector x, bool fits_int32 = false) {
  return Bits(ARMCONV_X86(cvtps_epi32)(fits_int32 ? x : at_most(x, splat(0x1p15f))));
}

ALWAYS_INLINE Row centered(Bytes x, ByteFormat format) {
  const __m128i flipped = __m128i(x ^ int8_t(format.flip));
  auto widened = [&](__m128i bytes) INLINED { return Bits(ARMCONV_X86(cvtepi8_epi32)(bytes)) - format.zero_point; };
#if defined(ARMCONV_AVX512)
  return {{widened(flipped)}};
#else
  return {{widened(flipped), widened(_mm_unpackhi_epi64(flipped, flipped))}};
#endif
}

class Narrower {
 public:
  explicit Narrower(const Narrowing& n)
      : zero_point_(ARMCONV_X86(set1_epi16)(n.zero_point)),
        low_(_mm256_set1_epi8(n.low)),
        high_(_mm256_set1_epi8(n.high)),
        flip_(_mm256_set1_epi8(n.flip)),
        is_plain_(only_saturates(n)) {}

  ALWAYS_INLINE TwoRows operator()(const Row& first, const Row& second) const {
#if defined(ARMCONV_AVX512)
    const Packed both = words(first.v[0], second.v[0]);
    const Packed order = _mm512_castsi256_si512(_mm256_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13));
    const __m256i y = limit(_mm512_castsi512_si256(_mm512_permutexvar_epi32(order, _mm512_packs_epi16(both, both))));
    return {Bytes(_mm256_castsi256_si128(y)), Bytes(_mm256_extracti128_si256(y, 1))};
#else
    const __m256i y = limit(_mm256_packs_epi16(words(first.v[0], first.v[1]), words(second.v[0], second.v[1])));
    const __m128i front = _mm256_castsi256_si128(y), back = _mm256_extracti128_si256(y, 1);
    return {Bytes(_mm_unpacklo_epi32(front, back)), Bytes(_mm_unpackhi_epi32(front, back))};
#endif
  }

 private:
  ALWAYS_INLINE Packed words(Bits a, Bits b) const {
    return ARMCONV_X86(adds_epi16)(ARMCONV_X86(packs_epi32)(Packed(a), Packed(b)), zero_point_);
  }

  ALWAYS_INLINE __m256i limit(__m256i y) const {
    return is_plain_ ? y : _mm256_min_epi8(_mm256_max_epi8(y, low_), high_) ^ flip_;
  }

  Packed zero_point_;
  __m256i low_, high_, flip_;
  bool is_plain_;
};

#elif defined(ARMCONV_NEON)

ALWAYS_INLINE Bits multiply_fraction(Bits x, Bits fraction) { return vqrdmulhq_s32(x, fraction); }
ALWAYS_INLINE Bits round_half_even(Vector x, bool = false) { return vcvtnq_s32_f32(vmaxnmq_f32(x, splat(-0x1p15f))); }

ALWAYS_INLINE Row centered(Bytes x, ByteFormat format) {
  int8x16_t flipped = x ^ int8_t(format.flip), zero = vdupq_n_s8(format.zero_point);
#if defined(__clang__)
  asm("" : "+w"(zero));  // Or it moves the high half down first.
#endif
  const int16x8_t low = vsubl_s8(vget_low_s8(flipped), vget_low_s8(zero)), high = vsubl_high_s8(flipped, zero);
  return {{vmovl_s16(vget_low_s16(low)), vmovl_high_s16(low), vmovl_s16(vget_low_s16(high)), vmovl_high_s16(high)}};
}

class Narrower {
 public:
  explicit Narrower(const Narrowing& n) : n_(n), is_plain_(only_saturates(n)) {}

  ALWAYS_INLINE TwoRows operator()(const Row& first, const Row& second) const {
    const TwoRows rows{saturate(first), saturate(second)};
    return is_plain_ ? rows : TwoRows{limit(rows.first), limit(rows.second)};
  }

  ALWAYS_INLINE bool is_plain() const { return is_plain_; }

  ALWAYS_INLINE Bytes saturate(const Row& row) const {
    auto words = [&](int i) INLINED {
      return vqaddq_s16(vqmovn_high_s32(vqmovn_s32(row.v[i]), row.v[i + 1]), vdupq_n_s16(n_.zero_point));
    };
    return vqmovn_high_s16(vqmovn_s16(words(0)), words(2));
  }

  ALWAYS_INLINE Bytes limit(Bytes x) const {
    return vminq_s8(vmaxq_s8(x, vdupq_n_s8(n_.low)), vdupq_n_s8(n_.high)) ^ int8_t(n_.flip);
  }

 private:
  Narrowing n_;
  bool is_plain_;
};

#else

ALWAYS_INLINE Bits multiply_fraction(Bits x, Bits fraction) {
  UNROLL for (int i = 0; i < kLanes; ++i) x[i] = int32_t((int64_t(x[i]) * fraction[i] + (1 << 30)) >> 31);
  return x;
}

ALWAYS_INLINE Bits round_half_even(Vector x, bool = false) {
  const Vector rounder = splat(0x1.8p23f);  // Adding it leaves the nearest integer in the low bits.
  return Bits(at_most(x > -0x1p15f ? x : splat(-0x1p15f), splat(0x1p15f)) + rounder) - Bits(rounder);
}

ALWAYS_INLINE Row centered(Bytes x, ByteFormat format) {
  Row row{};
  UNROLL for (int i = 0; i < kPanel; ++i) row.v[i / kLanes][i % kLanes] =
      int8_t(x[i] ^ format.flip) - format.zero_point;
  return row;
}

class Narrower {
 public:
  explicit Narrower(const Narrowing& n) : n_(n) {}

  ALWAYS_INLINE TwoRows operator()(const Row& first, const Row& second) const {
    return {narrow(first), narrow(second)};
  }

 private:
  ALWAYS_INLINE Bytes narrow(const Row& row) const {
    const Bits low = Bits{} + (n_.low - n_.zero_point), high = Bits{} + (n_.high - n_.zero_point);
    Bytes y{};
    UNROLL for (int v = 0; v < kVectors; ++v) {
      const Bits x = ((row.v[v] < low ? low : row.v[v] > high ? high : row.v[v]) + n_.zero_point) ^ n_.flip;
      UNROLL for (int i = 0; i < kLanes; ++i) y[v * kLanes + i] = int8_t(x[i]);
    }
    return y;
  }

  Narrowing n_;
};

#endif

// x * 2^exponent for a negative exponent, rounding halves up.
ALWAYS_INLINE Bits shift_half_up(Bits x, Bits exponent) {
#if defined(ARMCONV_NEON)
  return vrshlq_s32(x, exponent);
#else
  return ((x >> ~exponent) + 1) >> 1;
#endif
}

// Adding the number just below one half, and truncating, rounds every value correctly.
ALWAYS_INLINE Bits round_half_away(Vector x) {
  x = at_most(x > -0x1p15f ? x : splat(-0x1p15f), splat(0x1p15f));
  return __builtin_convertvector(x + with_sign_of(splat(0x1.fffffep-2f), x), Bits);
}

}  // namespace
}  // namespace armconv
