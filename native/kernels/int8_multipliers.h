// The ways to multiply integers. Each instruction set defines Words, Depthwise and kBytes.
#pragma once

#include "int8_in_order.h"
#include "int8_tiles.h"

namespace armconv {
namespace {

#if defined(ARMCONV_X86)

ALWAYS_INLINE Packed repeated_word(const std::byte* p) { return Packed(ARMCONV_X86(set1_ps)(read<float>(p))); }

// Integer sums may be regrouped, which compilers do until the accumulators spill. This fixes the order.
ALWAYS_INLINE void settle(Bits& sum, Packed value) {
  sum = Bits(value);
  asm volatile("" : "+v"(sum));
}

ALWAYS_INLINE void add_pairs(Bits& sum, Packed a, Packed w) {
#if defined(__AVX512VNNI__)
  settle(sum, _mm512_dpwssd_epi32(Packed(sum), a, w));
#elif defined(__AVXVNNI__)
  settle(sum, _mm256_dpwssd_avx_epi32(Packed(sum), a, w));
#else
  settle(sum, _mm256_add_epi32(Packed(sum), _mm256_madd_epi16(a, w)));
#endif
}

// Products of four unsigned bytes of `a` and four signed ones of `w`.
ALWAYS_INLINE void add_quads(Bits& sum, Packed a, Packed w) {
#if defined(__AVX512VNNI__)
  settle(sum, _mm512_dpbusd_epi32(Packed(sum), a, w));
#elif defined(__AVXVNNI__)
  settle(sum, _mm256_dpbusd_avx_epi32(Packed(sum), a, w));
#elif defined(ARMCONV_VNNI)  // What that instruction does, to test these kernels on CPUs without it.
  add_pairs(sum, a & _mm256_set1_epi16(255), _mm256_srai_epi16(_mm256_slli_epi16(w, 8), 8));
  add_pairs(sum, _mm256_srli_epi16(a, 8), _mm256_srai_epi16(w, 8));
#else                        // Exact for pairs of weights within +-kPairedTotal.
  add_pairs(sum, _mm256_maddubs_epi16(a, w), _mm256_set1_epi16(1));
#endif
}

#if defined(ARMCONV_AVX512)
// Eight bytes of each row meet eight of each column, in two lanes. With four, every product would wait for a load.
template <Index ElementBytes, void (*add)(Bits&, Packed, Packed)>
struct Broadcasting : Dense<Broadcasting<ElementBytes, add>> {
  static constexpr Index kElementBytes = ElementBytes, kGroup = 8 / ElementBytes, kStep = kGroup;
  static constexpr int kRows = 6, kLongStep = 4, kSplit = 2;
  static constexpr bool kTakesUnsigned = ElementBytes == 1;

  template <int MR>
  static ALWAYS_INLINE void scatter(Tile<MR, 2>& t) {
    UNROLL for (auto& row : t.sums) {
      row[1] = Bits(_mm512_cvtepu32_epi64(_mm512_extracti64x4_epi64(Packed(row[0]), 1)));
      row[0] = Bits(_mm512_cvtepu32_epi64(_mm512_castsi512_si256(Packed(row[0]))));
    }
  }

  template <int MR>
  static ALWAYS_INLINE void gather(Tile<MR, 2>& t) {
    UNROLL for (auto& row : t.sums) {
      auto parts = [&](int part) INLINED {
        return Bits(_mm512_permutex2var_epi32(Packed(row[0]), Packed(2 * lane_numbers() + part), Packed(row[1])));
      };
      row[0] = wrapping_add(parts(0), parts(1));
    }
  }

  template <int N, int MR>
  static ALWAYS_INLINE void step(Tile<MR, 2>& t, Index k) {
    UNROLL for (int i = 0; i < N; ++i) {
      const Packed w[2]{t.template weight<Packed>(2 * i), t.template weight<Packed>(2 * i + 1)};
      UNROLL for (int m = 0; m < MR; ++m) {
        const Packed a = Packed(_mm512_set1_pd(read<double>(t.a[m] + k + 8 * i)));
        add(t.sums[m][0], a, w[0]), add(t.sums[m][1], a, w[1]);
      }
    }
  }
};
#else
// Four bytes of each row meet four bytes of each column.
template <Index ElementBytes, void (*add)(Bits&, Packed, Packed)>
struct Broadcasting : Dense<Broadcasting<ElementBytes, add>> {
  static constexpr Index kElementBytes = ElementBytes, kGroup = 4 / ElementBytes, kStep = kGroup;
#if defined(ARMCONV_VNNI)
  static constexpr int kRows = 6, kLongStep = 4;
#else  // Widening quads takes two more registers.
  static constexpr int kRows = ElementBytes == 1 ? 5 : 6, kLongStep = 4;
#endif
  static constexpr bool kTakesUnsigned = ElementBytes == 1;

  template <int N, int MR, int NV>
  static ALWAYS_INLINE void step(Tile<MR, NV>& t, Index k) {
    UNROLL for (int i = 0; i < N; ++i) {
      Packed w[NV];
      UNROLL for (int v = 0; v < NV; ++v) w[v] = t.template weight<Packed>(i * kVectors + v);
      UNROLL for (int m = 0; m < MR; ++m) {
        const Packed a = repeated_word(t.a[m] + k + 4 * i);
        UNROLL for (int v = 0; v < NV; ++v) add(t.sums[m][v], a, w[v]);
      }
    }
  }
};
#endif

using Words = Broadcasting<2, add_pairs>;
using Quads = Broadcasting<1, add_quads>;

#if defined(ARMCONV_VNNI)
constexpr Multiplier kBytes = describe<Quads>();
#else
// Adding two quads' products before widening them saves one multiplication in four. Packing has taken out the weights
// for which that could overflow.
struct PairedQuads : Dense<PairedQuads> {
  static constexpr Index kElementBytes = 1, kGroup = 4, kStep = 8;
  static constexpr int kRows = 4, kLongStep = 2;
  static constexpr bool kTakesUnsigned = true, kPairsQuads = true;

  template <int N, int MR, int NV>
  static ALWAYS_INLINE void step(Tile<MR, NV>& t, Index k) {
    UNROLL for (int i = 0; i < 2 * N; i += 2) {
      Packed w[2][NV];
      UNROLL for (int v = 0; v < 2 * NV; ++v) w[v / NV][v % NV] = t.template weight<Packed>((i + v / NV) * 2 + v % NV);
      UNROLL for (int m = 0; m < MR; ++m) {
        const Packed first = repeated_word(t.a[m] + k + 4 * i), second = repeated_word(t.a[m] + k + 4 * i + 4);
        UNROLL for (int v = 0; v < NV; ++v) {
          const Packed pairs =
              _mm256_add_epi16(_mm256_maddubs_epi16(first, w[0][v]), _mm256_maddubs_epi16(second, w[1][v]));
          add_pairs(t.sums[m][v], pairs, _mm256_set1_epi16(1));
        }
      }
    }
  }

  template <int MR, int NV>
  static ALWAYS_INLINE void accumulate(Tile<MR, NV>& t, const Products& p) {
    Dense::accumulate(t, p);
    for (auto *spill = reinterpret_cast<const Spill*>(t.weights), *end = spill + p.panel->spills; spill != end;
         ++spill) {
      t.weights = reinterpret_cast<const std::byte*>(spill->weights);
      Quads::step<1>(t, p.taps[spill->tap] + p.shift + spill->position);
    }
  }
};

constexpr Multiplier kBytes = describe<PairedQuads>(
    [](const Products& p) { return p.panel->spills == kUnpaired ? multiply<Quads>(p) : multiply<PairedQuads>(p); });
#endif

struct Depthwise : Channelwise<Depthwise> {
  static constexpr Index kGroup = 2;
  static constexpr int kRows = kVectors == 1 ? 10 : 6;

  template <int MR, int NV>
  static ALWAYS_INLINE void step(Tile<MR, NV>& t, Index tap) {
    Packed w[NV];
    UNROLL for (int v = 0; v < NV; ++v) w[v] = t.template weight<Packed>(v);
    UNROLL for (int m = 0; m < MR; ++m) {
      const std::byte* a = t.a[m] + tap;
      UNROLL for (int v = 0; v < NV; ++v) add_pairs(t.sums[m][v], read<Packed>(a + v * sizeof(Packed)), w[v]);
    }
  }
};

#elif defined(ARMCONV_NEON)

// The first `Count` bytes of a vector.
template <int Count>
ALWAYS_INLINE int8x16_t read_first(const std::byte* p) {
  if constexpr (Count == 16) return read<int8x16_t>(p);
  if constexpr (Count == 8) return vcombine_s8(read<int8x8_t>(p), vdup_n_s8(0));
  int8x16_t word;  // Compilers would clear the other lanes, which this load does by itself.
  asm("ldr %s0, %1" : "=w"(word) : "m"(*reinterpret_cast<const std::byte(*)[4]>(p)));
  return word;
}

struct Words : Dense<Words> {
  static constexpr Index kElementBytes = 2, kGroup = 1, kStep = 2;
  static constexpr int kRows = 4, kLongStep = 4;
  using InOrder = ForLittleCore<Words, InOrderDense<Words, WordProduct>>;

  template <int N, int MR, int NV>
  static ALWAYS_INLINE void step(Tile<MR, NV>& t, Index k) {
    int16x8_t a[MR];
    UNROLL for (int m = 0; m < MR; ++m) a[m] = int16x8_t(read_first<4 * N>(t.a[m] + k));
    for_lanes<2 * N>([&](auto i) INLINED {
      UNROLL for (int v = 0; v < NV; v += 2) {
        const int16x8_t w = t.template weight<int16x8_t>(2 * i + v / 2);
        UNROLL for (int m = 0; m < MR; ++m) {
          t.sums[m][v] = vmlal_laneq_s16(t.sums[m][v], vget_low_s16(w), a[m], decltype(i)::value);
          t.sums[m][v + 1] = vmlal_high_laneq_s16(t.sums[m][v + 1], w, a[m], decltype(i)::value);
        }
      }
    });
  }
};

#if defined(__ARM_FEATURE_MATMUL_INT8)
// Each vector of sums is two rows by two columns.
struct Squares : Dense<Squares> {
  static constexpr Index kElementBytes = 1, kGroup = 8, kStep = 8;
  static constexpr int kRows = 6, kRowUnit = 2;

  template <int MR, int NV>
  static ALWAYS_INLINE void scatter(Tile<MR, NV>& t) {
    UNROLL for (int m = 0; m < MR; m += 2) {
      UNROLL for (int v = 0; v < NV; ++v) {
        const int64x2_t upper = int64x2_t(t.sums[m][v]), lower = int64x2_t(t.sums[m + 1][v]);
        t.sums[m][v] = Bits(vzip1q_s64(upper, lower)), t.sums[m + 1][v] = Bits(vzip2q_s64(upper, lower));
      }
    }
  }

  template <int MR, int NV>
  static ALWAYS_INLINE void gather(Tile<MR, NV>& t) {
    scatter(t);
  }

  template <int N, int MR, int NV>
  static ALWAYS_INLINE void step(Tile<MR, NV>& t, Index k) {
    int8x16_t a[MR / 2];
    UNROLL for (int m = 0; m < MR; m += 2) a[m / 2] =
        vcombine_s8(read<int8x8_t>(t.a[m] + k), read<int8x8_t>(t.a[m + 1] + k));
    UNROLL for (int pair = 0; pair < 2 * NV; ++pair) {
      const int8x16_t w = t.template weight<int8x16_t>(pair);
      UNROLL for (int m = 0; m < MR; m += 2) {
        Bits& sum = t.sums[m + pair % 2][pair / 2];
        sum = vmmlaq_s32(sum, a[m / 2], w);
      }
    }
  }
};

constexpr Multiplier kBytes = describe<Squares>();
#elif defined(__ARM_FEATURE_DOTPROD)
struct Quads : Dense<Quads> {
  static constexpr Index kElementBytes = 1, kGroup = 4, kStep = 4;
  static constexpr int kRows = 6, kLongStep = 4;
  using InOrder = InOrderDense<Quads, QuadProduct>;

  template <int N, int MR, int NV>
  static ALWAYS_INLINE void step(Tile<MR, NV>& t, Index k) {
    int8x16_t a[MR];
    UNROLL for (int m = 0; m < MR; ++m) a[m] = read_first<4 * N>(t.a[m] + k);
    for_lanes<N>([&](auto i) INLINED {
      UNROLL for (int v = 0; v < NV; v += 2) {
        const int8x16_t w[2]{t.template weight<int8x16_t>(4 * i + v), t.template weight<int8x16_t>(4 * i + v + 1)};
        UNROLL for (int j = 0; j < 2 * MR; ++j) {
          Bits sum = t.sums[j / 2][v + j % 2];  // Every register is in use, so the sum must stay in its own.
          asm volatile("sdot %0.4s, %1.16b, %2.4b[%c3]"
                       : "+w"(sum)
                       : "w"(w[j % 2]), "w"(a[j / 2]), "i"(decltype(i)::value));
          t.sums[j / 2][v + j % 2] = sum;
        }
      }
    });
  }
};

constexpr Multiplier kBytes = describe<Quads>();
#else
constexpr Multiplier kBytes{};
#endif

struct Depthwise : Channelwise<Depthwise> {
  static constexpr int kRows = 6;
  using InOrder = ForLittleCore<Depthwise, InOrderDepthwise<Depthwise>>;

  template <int MR>
  static ALWAYS_INLINE void step(Tile<MR, 4>& t, Index tap) {
    const int16x8_t w[2]{t.template weight<int16x8_t>(0), t.template weight<int16x8_t>(1)};
    Index offsets[2]{tap, tap + 16};
#if defined(__clang__)
    asm("" : "+r"(offsets[1]));  // Or it spends an addition on every row.
#endif
    UNROLL for (int m = 0; m < MR; ++m) {
      UNROLL for (int i = 0; i < 2; ++i) {
        const int16x8_t a = read<int16x8_t>(t.a[m] + offsets[i]);
        Bits low = t.sums[m][2 * i], high = t.sums[m][2 * i + 1];  // Compilers would regroup them until they spill.
        asm volatile("smlal %0.4s, %2.4h, %3.4h\n\tsmlal2 %1.4s, %2.8h, %3.8h"
                     : "+&w"(low), "+w"(high)
                     : "w"(a), "w"(w[i]));
        t.sums[m][2 * i] = low, t.sums[m][2 * i + 1] = high;
      }
    }
  }
};

#else

typedef int16_t Shorts __attribute__((vector_size(2 * kLanes)));

ALWAYS_INLINE Bits widened(Shorts x) { return __builtin_convertvector(x, Bits); }

struct Words : Dense<Words> {
  static constexpr Index kElementBytes = 2, kGroup = 1, kStep = 1;
  static constexpr int kRows = 2;

  template <int N, int MR, int NV>
  static ALWAYS_INLINE void step(Tile<MR, NV>& t, Index k) {
    UNROLL for (int v = 0; v < NV; ++v) {
      const Bits w = widened(t.template weight<Shorts>(v));
      UNROLL for (int m = 0; m < MR; ++m) t.sums[m][v] = wrapping_add(t.sums[m][v], w * read<int16_t>(t.a[m] + k));
    }
  }
};

constexpr Multiplier kBytes{};

struct Depthwise : Channelwise<Depthwise> {
  static constexpr int kRows = 2;

  template <int MR, int NV>
  static ALWAYS_INLINE void step(Tile<MR, NV>& t, Index tap) {
    UNROLL for (int v = 0; v < NV; ++v) {
      const Bits w = widened(t.template weight<Shorts>(v));
      UNROLL for (int m = 0; m < MR; ++m) {
        t.sums[m][v] = wrapping_add(t.sums[m][v], w * widened(read<Shorts>(t.a[m] + tap + v * sizeof(Shorts))));
      }
    }
  }
};

#endif

}  // namespace
}  // namespace armconv
