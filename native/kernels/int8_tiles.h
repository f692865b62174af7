// The loops of integer convolutions, written once over the ways to multiply in int8_multipliers.h.
#pragma once

#include "int8_vector.h"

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

// What a way to multiply has unless it says otherwise. It adds `step`, which takes N steps of the depth at offset k.
template <class Self>
struct Dense {
  static constexpr int kRowUnit = 1, kLongStep = 1;
  static constexpr bool kTakesUnsigned = false, kPairsQuads = false, kHasHalves = true;
  static constexpr bool kShiftsRows = false;  // Products::shift goes to the rows or the taps, whichever are fewer.

  // Between rows of sums and the order in which it accumulates them, either way.
  template <int MR, int NV>
  static ALWAYS_INLINE void reorder(Tile<MR, NV>&) {}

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
      }
      NO_UNROLL for (; Self::kLongStep > 1 && k < end; k += kBytes, t.weights += kBytes * kPanel) {
        Self::template step<1>(t, k);
      }
    } while (++tap != p.taps + p.tap_count);
  }
};

// Likewise for depthwise convolutions, where `step` takes kStep taps.
template <class Self>
struct Channelwise : Dense<Self> {
  static constexpr Index kElementBytes = 2, kGroup = 1;
  static constexpr bool kHasHalves = false, kShiftsRows = true;

  template <int MR, int NV>
  static ALWAYS_INLINE void accumulate(Tile<MR, NV>& t, const Products& p) {
    const Index *tap = p.taps, *end = tap + p.tap_count;
    auto step = [&]() INLINED {
      Self::step(t, tap);
      t.weights += Self::kStep * Self::kElementBytes * kPanel, tap += Self::kStep;
    };
    if (Self::kStep == 1 && MR == Self::kRows && p.tap_count == 9) {
      asm volatile("" : "+r"(tap));  // Or the first tap's loads are hoisted above the branch, and spill.
      UNROLL for (int i = 0; i < 9; ++i) step();
    } else {
      do step();
      while (tap != end);
    }
  }
};

// `count` tiles, one below the other.
template <class M, int MR, int NV>
__attribute__((noinline)) void run_tiles(const Products& p, const int32_t* start, Index row, Index count) {
  Tile<MR, NV> t;
  t.ahead = uintptr_t(p.panel) + p.panel_bytes;
  t.ahead_step = smaller(unsigned(M::kLongStep * M::kStep * M::kElementBytes * kPanel) / unsigned(count) + 1, 64);
  const std::byte* const* a = p.a + row;
  for (int32_t *sums = p.sums + row * kPanel, *end = sums + count * MR * kPanel; sums != end; sums += MR * kPanel) {
    t.weights = reinterpret_cast<const std::byte*>(p.panel + 1);
    UNROLL for (int m = 0; m < MR; ++m) {
      t.a[m] = *a++ + (M::kShiftsRows ? p.shift : 0);
      asm volatile("" : "+r"(start));  // Loading each row takes fewer instructions than copying the first.
      UNROLL for (int v = 0; v < NV; ++v) t.sums[m][v] = reinterpret_cast<const Bits*>(start)[v];
    }
    M::reorder(t);
    M::accumulate(t, p);
    M::reorder(t);
    UNROLL for (int m = 0; m < MR; ++m) {
      UNROLL for (int v = 0; v < NV; ++v) reinterpret_cast<Bits*>(sums + m * kPanel)[v] = t.sums[m][v];
    }
  }
}

template <class M, int NV>
ALWAYS_INLINE void run_rows(const Products& p, const int32_t* start) {
  const Index whole = unsigned(p.rows) / M::kRows, rest = p.rows - whole * M::kRows;
  if (whole) run_tiles<M, M::kRows, NV>(p, start, 0, whole);
  if (!rest) return;
  with_constant<1, M::kRows / M::kRowUnit>((rest + M::kRowUnit - 1) / M::kRowUnit, [&](auto units) {
    run_tiles<M, decltype(units)::value * M::kRowUnit, NV>(p, start, p.rows - rest, 1);
  });
}

template <class M>
void multiply(const Products& p) {
  alignas(64) int32_t start[kPanel];
  UNROLL for (int i = 0; i < kPanel; i += kLanes) {
    write(start + i, read<UnsignedBits>(p.panel->bias + i) - read<UnsignedBits>(p.panel->totals + i) * p.zero_point);
  }
  if constexpr (M::kHasHalves) {
    if (p.columns <= kPanel / 2) return run_rows<M, kVectors / 2>(p, start);
  }
  run_rows<M, kVectors>(p, start);
}

template <class M>
constexpr Multiplier describe(void (*run)(const Products&) = multiply<M>) {
  return {run, M::kElementBytes, M::kGroup, M::kStep, M::kTakesUnsigned, M::kPairsQuads};
}

}  // namespace
}  // namespace armconv
