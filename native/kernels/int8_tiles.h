// The loops of integer convolutions, written once over the ways to multiply in int8_multipliers.h.
#pragma once

#include "in_order.h"
#include "int8_rounding.h"

namespace armconv {
namespace {

// MR rows of NV vectors of sums, and what they read.
template <int MR, int NV>
struct Tile {
  Bits sums[MR][NV];
  const std::byte* a[MR];
  const std::byte* weights;
  uintptr_t ahead, ahead_step;  // The next panel is fetched meanwhile: inside a network it is never in the cache.

  template <class V>
  ALWAYS_INLINE V weight(int index) const {
    return read<V>(weights + index * sizeof(V));
  }
};

// Or Clang moves every row's pointer on, and GCC for x86 works out the final values at length.
ALWAYS_INLINE void advance_as_written([[maybe_unused]] Index& k, [[maybe_unused]] const std::byte*& weights) {
#if defined(ARMCONV_X86) || defined(__clang__)
  asm("" : "+r"(k), "+r"(weights));
#endif
}

// What a way to multiply has unless it says otherwise. It adds `step`, which takes N steps of the depth at offset k.
template <class Self>
struct Dense {
  static constexpr int kRowUnit = 1, kLongStep = 1;
  static constexpr int kSplit = 1;  // Each sum is accumulated in this many parts.
  static constexpr bool kTakesUnsigned = false, kPairsQuads = false, kHasHalves = kVectors > 1;
  static constexpr bool kIsInOrder = false;
  static constexpr bool kShiftsRows = false;  // Products::shift goes to the rows or the taps, whichever are fewer.

  // The same products as an in-order core takes them best.
  using InOrder = Self;

  // From rows of sums to the order in which it accumulates them, and back.
  template <int MR, int NV>
  static ALWAYS_INLINE void scatter(Tile<MR, NV>&) {}
  template <int MR, int NV>
  static ALWAYS_INLINE void gather(Tile<MR, NV>&) {}

  template <int MR, int NV>
  static ALWAYS_INLINE void accumulate(Tile<MR, NV>& t, const Products& p) {
    constexpr Index kBytes = Self::kStep * Self::kElementBytes, kLongBytes = Self::kLongStep * kBytes;
    const Index* tap = p.taps;
    do {
      Index k = *tap + p.shift;
      const Index end = k + p.run;
      for (const Index last = end - kLongBytes; k <= last; k += kLongBytes, t.weights += kLongBytes * kPanel) {
        __builtin_prefetch(reinterpret_cast<const void*>(t.ahead += t.ahead_step), 0, 2);
        Self::template step<Self::kLongStep>(t, k);
        advance_as_written(k, t.weights);
      }
      NO_UNROLL for (; Self::kLongStep > 1 && k < end; k += kBytes, t.weights += kBytes * kPanel) {
        Self::template step<1>(t, k);
        advance_as_written(k, t.weights);
      }
    } while (++tap != p.taps + p.tap_count);
  }
};

// Likewise for depthwise convolutions, where `step` takes one tap.
template <class Self>
struct Channelwise : Dense<Self> {
  static constexpr Index kElementBytes = 2, kGroup = 1, kStep = 1;
  static constexpr bool kHasHalves = false, kShiftsRows = true;

  template <int MR, int NV>
  static ALWAYS_INLINE void accumulate(Tile<MR, NV>& t, const Products& p) {
    const Index *tap = p.taps, *end = tap + p.tap_count;
    auto step = [&]() INLINED {
      if (Self::kGroup > 1) __builtin_prefetch(t.weights + 2 * p.panel_bytes);
      Self::step(t, *tap++);
      t.weights += Self::kGroup * Self::kElementBytes * kPanel;
    };
    constexpr int kCommonTaps = Self::kGroup == 1 ? 9 : 6;  // Of a 3x3 window.
    if (MR == Self::kRows && p.tap_count == kCommonTaps) {
      asm volatile("" : "+r"(tap));  // Or the first tap's loads are hoisted above the branch, and spill.
      UNROLL for (int i = 0; i < kCommonTaps; ++i) step();
    } else {
      do step();
      while (tap != end);
    }
  }
};

// The same for a single run without spills, as most pointwise layers have. x86 has too few registers for the outer
// loops.
template <class Way>
struct SingleRun : Way {
  template <int MR, int NV>
  static ALWAYS_INLINE void accumulate(Tile<MR, NV>& t, const Products& p) {
    constexpr Index kBytes = Way::kStep * Way::kElementBytes, kLongBytes = Way::kLongStep * kBytes;
    Index k = p.shift;
    const Index end = k + p.run;
    NO_UNROLL for (; (end - k) & (kLongBytes - 1); k += kBytes, t.weights += kBytes * kPanel) {
      Way::template step<1>(t, k);
      advance_as_written(k, t.weights);
    }
    NO_UNROLL for (; k != end; k += kLongBytes, t.weights += kLongBytes * kPanel) {
      __builtin_prefetch(reinterpret_cast<const void*>(t.ahead += t.ahead_step), 0, 2);
      Way::template step<Way::kLongStep>(t, k);
      advance_as_written(k, t.weights);
      asm("" : "+r"(t.ahead));
    }
  }
};

// An in-order core would spend a third as long again on storing the sums and loading them.
template <class M, int NV>
ALWAYS_INLINE bool requantizes(const Products& p) {
  return M::kIsInOrder && NV == kVectors && p.result && p.columns == kPanel && p.result->rule != Rule::kDouble &&
         p.result->rule != Rule::kHalfAway;
}

template <int MR, class Narrow = Narrower>
ALWAYS_INLINE void requantize_tile(Bits (&sums)[MR][kVectors], const Requantizing& result, std::byte* const* y) {
  auto scale = [&](const auto& rule) INLINED {
    UNROLL for (int m = 0; m < MR; ++m) {
      UNROLL for (int v = 0; v < kVectors; ++v) sums[m][v] = rule.parts[v](sums[m][v]);
    }
  };
  result.rule == Rule::kDoubleRectified ? scale(RowRule<DoubleRectified>(*result.factors))
  : result.rule == Rule::kDoubleSmall   ? scale(RowRule<DoubleSmall>(*result.factors))
                                        : scale(RowRule<HalfEven>(*result.factors));
  const Narrow narrow(*result.narrowing);
  Bytes bytes[MR];
  UNROLL for (int m = 0; m < MR; ++m) bytes[m] = narrow.saturate(Row{{sums[m][0], sums[m][1], sums[m][2], sums[m][3]}});
  if (!narrow.is_plain()) {
    UNROLL for (int m = 0; m < MR; ++m) bytes[m] = narrow.limit(bytes[m]);
  }
  const Index shift = result.shift;
  UNROLL for (int m = 0; m < MR; ++m) write(y[m] + shift, bytes[m]);
}

// `count` tiles, one below the other.
template <class M, int MR, int NV>
__attribute__((noinline)) void run_tiles(const Products& p, const int32_t* start, Index row, Index count) {
  Tile<MR, NV * M::kSplit> t;
  t.ahead = uintptr_t(p.panel) + p.panel_bytes;
  t.ahead_step = smaller(unsigned(M::kLongStep * M::kStep * M::kElementBytes * kPanel) / unsigned(count) + 1, 64);
  const std::byte* const* a = p.a + row;
  const bool is_final = requantizes<M, NV>(p);
  for (int32_t *sums = p.sums + row * kPanel, *end = sums + count * MR * kPanel; sums != end; sums += MR * kPanel) {
    t.weights = reinterpret_cast<const std::byte*>(p.panel + 1);
    UNROLL for (int m = 0; m < MR; ++m) {
      t.a[m] = *a++ + (M::kShiftsRows ? p.shift : 0);
      // Loading each row takes fewer instructions than copying the first, but an in-order core or AVX-512 more cycles.
      if (!M::kIsInOrder && kVectors > 1) asm volatile("" : "+r"(start));
      UNROLL for (int v = 0; v < NV; ++v) t.sums[m][v] = reinterpret_cast<const Bits*>(start)[v];
    }
    M::scatter(t);
    M::accumulate(t, p);
    M::gather(t);
    if constexpr (M::kIsInOrder && NV == kVectors) {
      if (is_final) {
        requantize_tile(t.sums, *p.result, p.result->y + (a - MR - p.a));
        continue;
      }
    }
    UNROLL for (int m = 0; m < MR; ++m) {
      UNROLL for (int v = 0; v < NV; ++v) reinterpret_cast<Bits*>(sums + m * kPanel)[v] = t.sums[m][v];
    }
  }
}

// Returns how many rows are left.
template <class M, int NV>
ALWAYS_INLINE Index run_whole_tiles(const Products& p, const int32_t* start) {
  const Index whole = unsigned(p.rows) / M::kRows;
#if defined(ARMCONV_X86)
  if constexpr (!M::kShiftsRows) {
    if (whole && p.tap_count == 1 && !*p.taps && p.panel->spills <= 0) {
      run_tiles<SingleRun<M>, M::kRows, NV>(p, start, 0, whole);
      return p.rows - whole * M::kRows;
    }
  }
#endif
  if (whole) run_tiles<M, M::kRows, NV>(p, start, 0, whole);
  return p.rows - whole * M::kRows;
}

template <class M, int NV>
ALWAYS_INLINE Index run_rows(const Products& p, const int32_t* start) {
  using InOrder = typename M::InOrder;
  static_assert(InOrder::kRows <= M::kRows + 1);
  const bool is_in_order = InOrder::kIsInOrder && has_schedule(p.pipeline);
  const Index rest = is_in_order ? run_whole_tiles<InOrder, NV>(p, start) : run_whole_tiles<M, NV>(p, start);
  if (rest) {
    with_constant<1, M::kRows / M::kRowUnit>((rest + M::kRowUnit - 1) / M::kRowUnit, [&](auto units) {
      run_tiles<M, decltype(units)::value * M::kRowUnit, NV>(p, start, p.rows - rest, 1);
    });
  }
  return is_in_order && requantizes<InOrder, NV>(p) ? p.rows - rest : 0;
}

template <class M>
Index multiply(const Products& p) {
  alignas(64) int32_t start[kPanel];
  UNROLL for (int i = 0; i < kPanel; i += kLanes) {
    write(start + i, read<UnsignedBits>(p.panel->bias + i) - read<UnsignedBits>(p.panel->totals + i) * p.zero_point);
  }
  if constexpr (M::kHasHalves) {
    if (p.columns <= kPanel / 2) return run_rows<M, kVectors / 2>(p, start);
  }
  return run_rows<M, kVectors>(p, start);
}

template <class M>
constexpr Multiplier describe(Index (*run)(const Products&) = multiply<M>) {
  return {run, M::kElementBytes, M::kGroup, M::kStep, M::kTakesUnsigned, M::kPairsQuads};
}

}  // namespace
}  // namespace armconv
