// The vector type that every kernel is written over. The build sets its width and the instruction set.
//
// Everything here and in the kernels has internal linkage, and they call no inline function of the standard library:
// the linker could otherwise hand one instruction set's copy to another.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels.h"

// On x86, ARMCONV_X86(name) is the intrinsic of that name for the vector's width.
#if defined(__AVX512F__) && ARMCONV_LANES == 16
#define ARMCONV_AVX512
#define ARMCONV_X86(operation) _mm512_##operation
#pragma GCC diagnostic push
#if !defined(__clang__)  // GCC 12.2 warns of the vectors that its own header leaves undefined.
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#elif defined(__AVX2__) && ARMCONV_LANES == 8
#define ARMCONV_AVX2
#define ARMCONV_X86(operation) _mm256_##operation
#include <immintrin.h>
#elif defined(__aarch64__) && defined(ARMCONV_HALF)
#define ARMCONV_NEON16
#include <arm_neon.h>
#elif defined(__aarch64__) && !defined(ARMCONV_PORTABLE)
#define ARMCONV_NEON
#include <arm_neon.h>
#elif defined(__ARM_NEON) && !defined(ARMCONV_PORTABLE)
#define ARMCONV_NEON32  // It has half the registers, and no fused multiplication by a lane.
#include <arm_neon.h>
#endif

#if defined(ARMCONV_SANITIZE)  // With every check copied into every tile, compiling would take many minutes.
#define ALWAYS_INLINE inline
#define INLINED
#define UNROLL
#else
#define ALWAYS_INLINE inline __attribute__((always_inline))
#define INLINED __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 36")
#endif
#define NO_UNROLL _Pragma("GCC unroll 1")

namespace armconv {
namespace {

constexpr int kLanes = ARMCONV_LANES;
constexpr int kRegisters = ARMCONV_REGISTERS;
constexpr float kInfinity = __builtin_inff();

#if defined(ARMCONV_NEON16)
using Lane = __fp16;
using LaneBits = int16_t;
#else
using Lane = float;
using LaneBits = int32_t;
#endif

typedef Lane Vector __attribute__((vector_size(sizeof(Lane) * kLanes)));
typedef LaneBits Bits __attribute__((vector_size(sizeof(Vector))));
typedef std::make_unsigned_t<LaneBits> UnsignedBits __attribute__((vector_size(sizeof(Vector))));

constexpr Index smaller(Index a, Index b) { return a < b ? a : b; }
constexpr Index larger(Index a, Index b) { return a < b ? b : a; }

#if defined(ARMCONV_NEON16)
ALWAYS_INLINE Vector splat(float x) { return vdupq_n_f16(x); }
#else
ALWAYS_INLINE Vector splat(float x) { return x - Vector{}; }
#endif

#if defined(ARMCONV_HALF) && defined(ARMCONV_AVX2)
// An emulation, to measure what float16 would lose: it rounds whatever is stored, and every partial sum of products.
ALWAYS_INLINE __m128i narrowed(Vector v) { return _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT); }
ALWAYS_INLINE Vector rounded(Vector v) { return _mm256_cvtph_ps(narrowed(v)); }
ALWAYS_INLINE Lane lane_at(const Real* p) { return _cvtsh_ss(p->bits); }
ALWAYS_INLINE Vector load(const Real* p) {
  return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(p)));
}
ALWAYS_INLINE void store(Real* p, Vector v) { _mm_storeu_si128(reinterpret_cast<__m128i*>(p), narrowed(v)); }
#else
typedef Lane UnalignedVector __attribute__((vector_size(sizeof(Vector)), aligned(sizeof(Lane))));

ALWAYS_INLINE Vector rounded(Vector v) { return v; }
ALWAYS_INLINE auto lane_at(const Real* p) { return *reinterpret_cast<const Lane*>(p); }
ALWAYS_INLINE Vector load(const Real* p) { return *reinterpret_cast<const UnalignedVector*>(p); }
ALWAYS_INLINE void store(Real* p, Vector v) { *reinterpret_cast<UnalignedVector*>(p) = v; }
#endif

#if !defined(ARMCONV_HALF)
// Floats of which only the upper 16 bits are stored.
ALWAYS_INLINE Vector upper_halves(const void* p) {
#if defined(ARMCONV_AVX512)
  return Vector(_mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_loadu_si256(static_cast<const __m256i*>(p))), 16));
#elif defined(ARMCONV_AVX2)
  return Vector(_mm256_slli_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128(static_cast<const __m128i*>(p))), 16));
#elif defined(ARMCONV_NEON) || defined(ARMCONV_NEON32)
  return Vector(vshll_n_u16(vld1_u16(static_cast<const uint16_t*>(p)), 16));
#else
  typedef uint16_t Halves __attribute__((vector_size(2 * kLanes)));
  Halves halves;
  __builtin_memcpy(&halves, p, sizeof halves);
  return Vector(__builtin_convertvector(halves, UnsignedBits) << 16);
#endif
}
#endif

// Ask for elements that may not exist, into the cache of this level.
template <int Level>
ALWAYS_INLINE void prefetch(const Real* p, Index offset) {
  __builtin_prefetch(bytes_after(p, offset * sizeof(Real)), 0, 4 - Level);
}

// sum += a * b, for a Vector or Lane b.
template <class Factor>
ALWAYS_INLINE void multiply_add(Vector& sum, Vector a, Factor b) {
#if defined(ARMCONV_AVX2) && !defined(__clang__)  // Left free, GCC moves the sums between registers until one spills.
  Vector total = sum;
  asm("vfmadd231ps %1, %2, %0" : "+x"(total) : "xm"(a), "x"(b - Vector{}));
  sum = rounded(total);
#elif defined(ARMCONV_AVX512) && !defined(__clang__)
  Vector total = sum;
  asm("vfmadd231ps %1, %2, %0" : "+v"(total) : "vm"(a), "v"(b - Vector{}));
  sum = total;
#elif defined(ARMCONV_NEON16)
  Vector total = sum;
  if constexpr (std::is_same_v<Factor, Vector>) {
    asm("fmla %0.8h, %1.8h, %2.8h" : "+w"(total) : "w"(a), "w"(b));
  } else {
#if defined(__clang__)  // It has no constraint for a lone half in the first 16 registers.
    total = vfmaq_n_f16(total, a, b);
#else
    asm("fmla %0.8h, %1.8h, %2.h[0]" : "+w"(total) : "w"(a), "x"(b));
#endif
  }
  sum = total;
#else
  sum = rounded(sum + a * b);
#endif
}

// sum += load(a) * b, where no register is left for the vector.
ALWAYS_INLINE void multiply_add_loading(Vector& sum, const Real* a, Lane b) {
#if defined(ARMCONV_AVX2) && !defined(ARMCONV_HALF) && !defined(__clang__)
  Vector total = sum;
  asm("vfmadd231ps %1, %2, %0" : "+x"(total) : "m"(*reinterpret_cast<const UnalignedVector*>(a)), "x"(splat(b)));
  sum = total;
#else
  multiply_add(sum, load(a), b);
#endif
}

// sum += a * b[Number].
template <int Number>
ALWAYS_INLINE void multiply_add_lane(Vector& sum, Vector a, Vector b) {
  Vector total = sum;
#if defined(ARMCONV_NEON)  // Here too, GCC would move the sums between registers.
  asm("fmla %0.4s, %1.4s, %2.s[%c3]" : "+w"(total) : "w"(a), "w"(b), "i"(Number));
#elif defined(ARMCONV_NEON16)  // Only the first 16 registers can give the lane.
  asm("fmla %0.8h, %1.8h, %2.h[%c3]" : "+w"(total) : "w"(a), "x"(b), "i"(Number));
#else
  multiply_add(total, a, b[Number]);
#endif
  sum = total;
}

ALWAYS_INLINE Bits lane_numbers() {
  Bits numbers{};
  UNROLL for (int i = 0; i < kLanes; ++i) numbers[i] = i;
  return numbers;
}

// Bit i is set where lane i is not zero.
ALWAYS_INLINE uint32_t nonzero_lanes(Vector v) {
#if defined(ARMCONV_AVX512)
  return _mm512_cmp_ps_mask(v, Vector{}, _CMP_NEQ_UQ);
#elif defined(ARMCONV_AVX2)
  return _mm256_movemask_ps(Vector(v != 0.f));
#elif defined(ARMCONV_NEON)
  return vaddvq_s32((v != 0.f) & Bits{1, 2, 4, 8});
#elif defined(ARMCONV_NEON16)
  return vaddvq_u16(UnsignedBits{1, 2, 4, 8, 16, 32, 64, 128} & ~vceqzq_f16(v));
#else
  uint32_t bits = 0;
  UNROLL for (int i = 0; i < kLanes; ++i) bits |= uint32_t(v[i] != 0) << i;
  return bits;
#endif
}

// How much of a vector a kernel may touch: all of it, or the first lanes at the end of a row.
struct Whole {
  ALWAYS_INLINE Vector read(const Real* p) const { return load(p); }
  ALWAYS_INLINE Vector or_else(Vector v, float) const { return v; }
  ALWAYS_INLINE void write(Real* p, Vector v) const { store(p, v); }
};

struct Part {
  int count;

  ALWAYS_INLINE Vector read(const Real* p) const {
#if defined(ARMCONV_AVX512)
    return _mm512_maskz_loadu_ps((1 << count) - 1, p);
#elif defined(ARMCONV_AVX2) && !defined(ARMCONV_HALF)
    return _mm256_maskload_ps(p, __m256i(lane_numbers() < count));
#else
    Vector v{};
    UNROLL for (int i = 0; i < kLanes - 1; ++i) {
      if (i < count) v[i] = lane_at(p + i);
    }
    return v;
#endif
  }

  ALWAYS_INLINE Vector or_else(Vector v, float other) const {
    return lane_numbers() < LaneBits(count) ? v : splat(other);
  }

  ALWAYS_INLINE void write(Real* p, Vector v) const {
#if defined(ARMCONV_HALF)
    Real all[kLanes];
    store(all, v);
    UNROLL for (int i = 0; i < kLanes - 1; ++i) {
      if (i < count) p[i] = all[i];
    }
#elif defined(ARMCONV_AVX512)
    _mm512_mask_storeu_ps(p, (1 << count) - 1, v);
#elif defined(ARMCONV_AVX2)  // Its masked store is very slow on AMD.
    __m128 rest = _mm256_castps256_ps128(v);
    if (count & 4) _mm_storeu_ps(p, rest), p += 4, rest = _mm256_extractf128_ps(v, 1);
    if (count & 2) _mm_storel_pi(reinterpret_cast<__m64*>(p), rest), p += 2, rest = _mm_movehl_ps(rest, rest);
    if (count & 1) _mm_store_ss(p, rest);
#else
    UNROLL for (int i = 0; i < kLanes - 1; ++i) {
      if (i < count) p[i] = v[i];
    }
#endif
  }
};

// Call body(offset, Whole or Part) for each vector of a row.
template <class Body>
ALWAYS_INLINE void for_vectors(Index count, Body body) {
  Index i = 0;
  for (; i + kLanes <= count; i += kLanes) body(i, Whole{});
  if (i < count) body(i, Part{int(count - i)});
}

// Call body(std::integral_constant<int, n>) for a run-time n in [First, Last].
template <int First, int Last, class Body>
ALWAYS_INLINE void with_constant(Index n, Body body) {
  if constexpr (First < Last) {
    if (n > First) return with_constant<First + 1, Last>(n, body);
  }
  body(std::integral_constant<int, First>{});
}

// Call body(std::integral_constant<int, i>) for i in [0, N): lanes must be constants.
template <int N, class Body>
ALWAYS_INLINE void for_lanes(Body body) {
  if constexpr (N > 1) for_lanes<N - 1>(body);
  body(std::integral_constant<int, N - 1>{});
}

// at_least and at_most keep a NaN in x; maximum and minimum keep one on either side.
#if defined(ARMCONV_NEON) || defined(ARMCONV_NEON32)
ALWAYS_INLINE Vector at_least(Vector x, Vector low) { return vmaxq_f32(x, low); }
ALWAYS_INLINE Vector at_most(Vector x, Vector high) { return vminq_f32(x, high); }
ALWAYS_INLINE Vector maximum(Vector a, Vector b) { return vmaxq_f32(a, b); }
ALWAYS_INLINE Vector minimum(Vector a, Vector b) { return vminq_f32(a, b); }
#elif defined(ARMCONV_NEON16)
ALWAYS_INLINE Vector at_least(Vector x, Vector low) { return vmaxq_f16(x, low); }
ALWAYS_INLINE Vector at_most(Vector x, Vector high) { return vminq_f16(x, high); }
ALWAYS_INLINE Vector maximum(Vector a, Vector b) { return vmaxq_f16(a, b); }
ALWAYS_INLINE Vector minimum(Vector a, Vector b) { return vminq_f16(a, b); }
#else
#if defined(ARMCONV_X86)
ALWAYS_INLINE Vector at_least(Vector x, Vector low) { return ARMCONV_X86(max_ps)(low, x); }
ALWAYS_INLINE Vector at_most(Vector x, Vector high) { return ARMCONV_X86(min_ps)(high, x); }
#else
ALWAYS_INLINE Vector at_least(Vector x, Vector low) { return low > x ? low : x; }
ALWAYS_INLINE Vector at_most(Vector x, Vector high) { return high < x ? high : x; }
#endif
ALWAYS_INLINE Vector maximum(Vector a, Vector b) { return Vector(Bits(at_least(a, b)) | (b != b)); }
ALWAYS_INLINE Vector minimum(Vector a, Vector b) { return Vector(Bits(at_most(a, b)) | (b != b)); }
#endif

ALWAYS_INLINE Vector clamp(Vector x, float low, float high) { return at_most(at_least(x, splat(low)), splat(high)); }
ALWAYS_INLINE Vector clamp(Vector x, Clamp range) { return clamp(x, range.low, range.high); }
ALWAYS_INLINE Vector magnitude(Vector x) { return Vector(UnsignedBits(x) & (~UnsignedBits{} >> 1)); }
ALWAYS_INLINE Vector with_sign_of(Vector x, Vector sign) {
  return Vector(Bits(magnitude(x)) | (Bits(sign) ^ Bits(magnitude(sign))));
}

ALWAYS_INLINE Vector square_root(Vector x) {
  UNROLL for (int i = 0; i < kLanes; ++i) x[i] = __builtin_sqrtf(x[i]);
  return x;
}

// Each lane swapped with the one at this distance, a power of two.
ALWAYS_INLINE Vector exchanged(Vector v, int distance) {
#if defined(__clang__)
  Vector partner;
  UNROLL for (int i = 0; i < kLanes; ++i) partner[i] = v[i ^ distance];
  return partner;
#else
  return __builtin_shuffle(v, lane_numbers() ^ LaneBits(distance));
#endif
}

// Lane i gets the sum of the lanes of vector i.
ALWAYS_INLINE Vector sums_of_lanes(Vector (&v)[kLanes]) {
  UNROLL for (int distance = 1; distance < kLanes; distance *= 2) {
    const Bits is_second = (lane_numbers() & LaneBits(distance)) != 0;
    UNROLL for (int i = 0; i < kLanes; i += 2 * distance) {
      const Vector own = is_second ? v[i + distance] : v[i], other = is_second ? v[i] : v[i + distance];
      v[i] = own + exchanged(other, distance);
    }
  }
  return v[0];
}

// Combine all lanes, pairwise, into every lane.
template <class Combine>
ALWAYS_INLINE Vector across_lanes(Vector v, Combine combine) {
  UNROLL for (int distance = kLanes / 2; distance; distance /= 2) v = combine(v, exchanged(v, distance));
  return v;
}

}  // namespace
}  // namespace armconv
