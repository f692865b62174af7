// Floats that are rounded to bytes, times weights of 4 or 8 bits. Each instruction set defines Dot.
//
// A Dot<bits> gathers in a Sum the products of at most 32 codes of each column. `add<i>` takes four of them, as signed
// bytes, and quad i of a row's Sixteen. kOffset is what it has added to every code.
#pragma once

#include "block_squares.h"
#include "blocks.h"
#include "gates.h"
#include "int8_multipliers.h"

namespace armconv {
namespace {

#if defined(ARMCONV_X86)

template <int CodeBits>
struct Dot {
  using Sum = Bits;
  using Sixteen = const int8_t*;
#if defined(ARMCONV_VNNI)
  static constexpr int kRows = kVectors == 1 ? 8 : 4, kOffset = CodeBits == 8 ? 128 : 0;
#else
  static constexpr int kRows = 4, kOffset = 0;
#endif

  static ALWAYS_INLINE Sixteen sixteen(const int8_t* p) { return p; }

  template <int Quad>
  static ALWAYS_INLINE void add(Sum& sum, Bits codes, Sixteen row) {
    const Packed w = Packed(codes), a = repeated_word(reinterpret_cast<const std::byte*>(row) + 4 * Quad);
#if defined(ARMCONV_VNNI)
    add_quads(sum, kOffset ? w ^ ARMCONV_X86(set1_epi8)(INT8_MIN) : w, a);
#else
    if constexpr (CodeBits == 4) return settle(sum, _mm256_add_epi16(Packed(sum), _mm256_maddubs_epi16(w, a)));
    add_quads(sum, _mm256_abs_epi8(w), _mm256_sign_epi8(a, w));
#endif
  }

  static ALWAYS_INLINE Bits total(Sum sum) {
#if !defined(ARMCONV_VNNI)
    if constexpr (CodeBits == 4) return Bits(_mm256_madd_epi16(Packed(sum), _mm256_set1_epi16(1)));
#endif
    return sum;
  }
};

#elif defined(ARMCONV_NEON) && defined(__ARM_FEATURE_DOTPROD)

template <int CodeBits>
struct Dot {
  using Sum = Bits;
  using Sixteen = int8x16_t;
  static constexpr int kRows = 4, kOffset = 0;

  static ALWAYS_INLINE Sixteen sixteen(const int8_t* p) { return vld1q_s8(p); }
  template <int Quad>
  static ALWAYS_INLINE void add(Sum& sum, Bits codes, Sixteen row) {
    sum = vdotq_laneq_s32(sum, int8x16_t(codes), row, Quad);
  }
  static ALWAYS_INLINE Bits total(Sum sum) { return sum; }
};

#elif defined(ARMCONV_NEON)

template <int CodeBits>
struct Dot {
  struct Sum {
    int32x4_t front, back;  // Of two columns each. Products of 4-bit codes fit in 16 bits.
  };
  using Sixteen = int32x4_t;
  static constexpr int kRows = 2, kOffset = 0;

  static ALWAYS_INLINE Sixteen sixteen(const int8_t* p) { return int32x4_t(vld1q_s8(p)); }

  template <int Quad>
  static ALWAYS_INLINE void add(Sum& sum, Bits codes, Sixteen row) {
    const int8x16_t w = int8x16_t(codes), a = int8x16_t(vdupq_laneq_s32(row, Quad));
    if constexpr (CodeBits == 4) {
      sum = {int32x4_t(vmlal_s8(int16x8_t(sum.front), vget_low_s8(w), vget_low_s8(a))),
             int32x4_t(vmlal_high_s8(int16x8_t(sum.back), w, a))};
    } else {
      sum = {vpadalq_s16(sum.front, vmull_s8(vget_low_s8(w), vget_low_s8(a))),
             vpadalq_s16(sum.back, vmull_high_s8(w, a))};
    }
  }

  static ALWAYS_INLINE Bits total(Sum sum) {
    if constexpr (CodeBits == 4) return vpaddlq_s16(vpaddq_s16(int16x8_t(sum.front), int16x8_t(sum.back)));
    return vpaddq_s32(sum.front, sum.back);
  }
};

#else

template <int CodeBits>
struct Dot {
  using Sum = Bits;
  using Sixteen = const int8_t*;
  static constexpr int kRows = 2, kOffset = 0;

  static ALWAYS_INLINE Sixteen sixteen(const int8_t* p) { return p; }
  template <int Quad>
  static ALWAYS_INLINE void add(Sum& sum, Bits codes, Sixteen row) {
    NO_UNROLL for (int i = 0; i < 4; ++i) sum += (Bits(UnsignedBits(codes) << (24 - 8 * i)) >> 24) * row[4 * Quad + i];
  }
  static ALWAYS_INLINE Bits total(Sum sum) { return sum; }
};

#endif

// Add one chunk of a panel to the sums of MR rows.
template <int CodeBits, int MR>
ALWAYS_INLINE void add_chunk(Vector (&sums)[MR][kBlockVectors], const BlockFormat& format, const std::byte* head,
                             const int8_t* x, const RoundedChunk* chunk, Index chunks) {
  using D = Dot<CodeBits>;
  const std::byte* codes = head + (format.scale_bytes + format.zero_point_bytes) * kBlockColumns;
  typename D::Sum dots[MR][kBlockVectors] = {};
  auto add_sixteen = [&]() INLINED {
    typename D::Sixteen rows[MR];
    UNROLL for (int m = 0; m < MR; ++m) rows[m] = D::sixteen(x + m * format.depth);
    for_lanes<4>([&](auto quad) INLINED {
      constexpr int kQuad = decltype(quad)::value;
      if (kQuad < CodeBits / 2) fetch_ahead(codes + kQuad * kGroupBytes);
      UNROLL for (int v = 0; v < kBlockVectors; ++v) {
        const Bits four = quad_of_codes<CodeBits, kQuad>(codes + 4 * v * kLanes);
        UNROLL for (int m = 0; m < MR; ++m) D::template add<kQuad>(dots[m][v], four, rows[m]);
      }
    });
    x += 16, codes += CodeBits / 2 * kGroupBytes;
  };
  fetch_ahead(head);
  add_sixteen();
  if (format.chunk > 16) add_sixteen();
  const Columns scales(head, format.scale_bytes, 0), zero_points(head, format.zero_point_bytes, format.zero_point);
  UNROLL for (int m = 0; m < MR; ++m) {
    const Vector step = splat(chunk[m * chunks].step), total = splat(chunk[m * chunks].negated_total);
    UNROLL for (int v = 0; v < kBlockVectors; ++v) {
      const Vector zero_point = D::kOffset ? zero_points.v[v] + float(D::kOffset) : zero_points.v[v];
      sums[m][v] =
          times_plus(times_plus(zero_point, total, to_float(D::total(dots[m][v]))), step * scales.v[v], sums[m][v]);
    }
  }
}

// MR rows against NP panels.
template <int CodeBits, int MR, int NP>
__attribute__((noinline)) void byte_block_tile(const BlockProduct& p, Index row, Index column, const std::byte* panel) {
  const BlockFormat format = p.format;
  const Index chunks = format.depth / format.chunk;
  const Index stride = chunk_bytes(format);
  Vector sums[NP][MR][kBlockVectors];
  UNROLL for (int i = 0; i < NP; ++i) start_block_tile(sums[i], panel + i * format.panel_bytes);
  panel += kBiasBytes;
  const int8_t* x = p.rounded + row * format.depth;
  for (const RoundedChunk *chunk = p.chunks + row * chunks, *end = chunk + chunks; chunk != end; ++chunk) {
    NO_UNROLL for (int i = 0; i < NP; ++i)
        add_chunk<CodeBits>(sums[i], format, panel + i * format.panel_bytes, x, chunk, chunks);
    x += format.chunk, panel += stride;
  }
  NO_UNROLL for (int i = 0; i < NP; ++i) store_block_tile(p, row, column + i * kBlockColumns, sums[i]);
}

void multiply_rounded_blocks(const BlockProduct& whole) {
  BlockProduct p = whole;
#if defined(ARMCONV_BLOCK_SQUARES)
  const Index done = multiply_block_squares(p);
  if (done == p.rows) return;
  p.rows -= done, p.y.data += done * p.y.stride;
  p.rounded += done * p.format.depth, p.chunks += done * (p.format.depth / p.format.chunk);
#endif
  // A core reads memory faster in several streams than in one.
  for (constexpr Index kWidth = kBlockStreams * kBlockColumns; p.rows == 1 && p.columns >= kWidth;
       p.columns -= kWidth) {
    (p.format.bits == 4 ? byte_block_tile<4, 1, kBlockStreams> : byte_block_tile<8, 1, kBlockStreams>)(p, 0, 0,
                                                                                                       p.panels);
    p.panels += kBlockStreams * p.format.panel_bytes, p.y.data += kWidth;
  }
  for_block_tiles<Dot<4>::kRows>(p, [&](auto bits, auto rows, Index row, Index column, const std::byte* panel) {
    byte_block_tile<decltype(bits)::value, decltype(rows)::value, 1>(p, row, column, panel);
  });
}

}  // namespace
}  // namespace armconv
