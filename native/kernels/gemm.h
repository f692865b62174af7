// The matrix product behind convolutions, dense layers and matmuls.
#pragma once

#include "in_order.h"
#include "transfers.h"

namespace armconv {
namespace {

#if defined(ARMCONV_NEON) || defined(ARMCONV_NEON16)
constexpr bool kMultipliesByLane = true;  // One load of a row serves a multiplication for each lane.
#else
constexpr bool kMultipliesByLane = false;
#endif

// A panel is this many vectors wide. The last one takes what is left, up to kWidestPanel.
constexpr int kPanelVectors = kRegisters == 32 ? 4 : 2;
constexpr int kWidestPanel = kRegisters == 32 ? 4 : 3;

constexpr Index kLineBytes = 64;
constexpr int kDepthStep = kMultipliesByLane ? kLanes : 4;

// The most rows whose accumulators fit in registers beside the operands.
constexpr int tile_rows(int vectors) {
  return int(
      smaller(8, kMultipliesByLane ? (kRegisters - vectors) / (vectors + 1) : (kRegisters - vectors - 1) / vectors));
}

// A position in the panels, and the weights to fetch meanwhile: inside a network they are never in the cache.
struct Panel {
  const Real* weights;
  Index column, width;
  uintptr_t ahead, ahead_step;
};

// The end of a tile whose last vector is incomplete.
__attribute__((noinline)) void finish_ragged(const Gemm& g, const Panel& panel, Index row, Index rows, const Real* sums,
                                             Index stride) {
  const Clamp range = g.clamp;
  for (Index m = 0; m < rows; ++m, sums += stride) {
    Real* c = g.c[row + m] + panel.column;
    const Real* residual = g.residual ? g.residual[row + m] + panel.column : nullptr;
    for_vectors(panel.width, [&](Index i, auto lanes) INLINED {
      lanes.write(c + i, clamp(residual ? load(sums + i) + lanes.read(residual + i) : load(sums + i), range));
    });
  }
}

// Where tiles go. It is a copy, which a store cannot change, so it stays in registers.
struct Results {
  Real* const* c;
  const Real* const* residual;
  Index column;
  Vector low, high;
  bool has_low, has_high;

  ALWAYS_INLINE Results(const Gemm& g, Index first_column)
      : c(g.c),
        residual(g.residual),
        column(first_column),
        low(splat(g.clamp.low)),
        high(splat(g.clamp.high)),
        has_low(g.clamp.low != -kInfinity),
        has_high(g.clamp.high != kInfinity) {}

  template <int MR, int NV>
  ALWAYS_INLINE void store(Index row, Vector (&sums)[MR][NV]) const {
    if (residual) {
      UNROLL for (int m = 0; m < MR; ++m) {
        const Real* added = residual[row + m] + column;
        UNROLL for (int v = 0; v < NV; ++v) sums[m][v] += load(added + v * kLanes);
      }
    }
    Real* rows[MR];
    UNROLL for (int m = 0; m < MR; ++m) rows[m] = (c + row)[m];
    auto store_all = [&](auto limited) INLINED {
      UNROLL for (int m = 0; m < MR; ++m) {
        UNROLL for (int v = 0; v < NV; ++v) sums[m][v] = limited(sums[m][v]);
        store_vectors(rows[m] + column, sums[m]);
      }
    };
    // A bound takes the same pipes as a multiplication, which shows where the depth is small.
    if (has_high) return store_all([&](Vector x) INLINED { return at_most(at_least(x, low), high); });
    if (has_low) return store_all([&](Vector x) INLINED { return at_least(x, low); });
    store_all([](Vector x) INLINED { return x; });
  }
};

template <int MR, int NV>
ALWAYS_INLINE void store_tile(const Gemm& g, Index row, Index column, Vector (&sums)[MR][NV]) {
  Results(g, column).store(row, sums);
}

template <int MR, int NV>
ALWAYS_INLINE void store_ragged_tile(const Gemm& g, const Panel& panel, Index row, Vector (&sums)[MR][NV]) {
  Real spilled[MR][NV * kLanes];
  UNROLL for (int m = 0; m < MR; ++m) {
    UNROLL for (int v = 0; v < NV; ++v) store(spilled[m] + v * kLanes, sums[m][v]);
  }
  finish_ragged(g, panel, row, MR, spilled[0], NV * kLanes);
}

template <int MR, int NV>
ALWAYS_INLINE void finish_tile(const Gemm& g, const Panel& panel, Index row, Vector (&sums)[MR][NV]) {
  panel.width == NV* kLanes ? store_tile(g, row, panel.column, sums) : store_ragged_tile(g, panel, row, sums);
}

// Add one depth index to a tile. `a(m)` gives the factor of row m.
template <int MR, int NV, class Factor>
ALWAYS_INLINE void accumulate(Vector (&sums)[MR][NV], const Real*& weights, Factor a) {
  // With every register in use, GCC keeps a sum on the stack, and each of its additions waits for a store.
  constexpr int kHeld = NV - (NV > 2 && MR * NV + NV + 1 == kRegisters);
  const Real* last = weights + kHeld * kLanes;
  Vector w[kHeld];
  load_and_advance(w, weights, NV * sizeof(Real) * kLanes);
  UNROLL for (int m = 0; m < MR; ++m) {
    const Lane factor = a(m);
    UNROLL for (int v = 0; v < kHeld; ++v) multiply_add(sums[m][v], w[v], factor);
    if constexpr (kHeld < NV) multiply_add_loading(sums[m][kHeld], last, factor);
  }
}

// Add the run of `depth` values at index `start` of each row.
template <Pipeline Core, int MR, int NV>
ALWAYS_INLINE void accumulate_run(Vector (&sums)[MR][NV], const Real*& weights, const Real* (&a)[MR], Index start,
                                  Index depth, uintptr_t& ahead, uintptr_t ahead_step) {
  constexpr Index kStep = sizeof(Real);
  Index offset = start * kStep;  // In bytes, which every instruction set can add to an address.
  auto at = [&](int m) INLINED { return reinterpret_cast<const Real*>(uintptr_t(a[m]) + offset); };
  const Index end = offset + (depth & -kDepthStep) * kStep;
  if constexpr (has_schedule(Core)) accumulate_in_order<Core>(sums, weights, a, offset, end, ahead, ahead_step);
  for (; !has_schedule(Core) && offset != end; offset += kDepthStep * kStep) {
    asm("" : "+r"(offset));  // Or the compiler prepares trip counts and final addresses for every tile, on the stack.
    __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
    ahead += ahead_step;
    UNROLL for (int i = 0; i < kDepthStep; ++i) {
      accumulate(sums, weights, [&](int m) INLINED { return lane_at(at(m) + i); });
    }
  }
  NO_UNROLL for (Index left = depth & (kDepthStep - 1); left; --left, offset += kStep) {
    asm("" : "+r"(left));
    accumulate(sums, weights, [&](int m) INLINED { return lane_at(at(m)); });
  }
}

// `tiles` tiles of MR rows, one below the other, against one panel.
template <int MR, int NV, Pipeline Core>
__attribute__((noinline)) void gemm_tiles(const Gemm& g, Panel& panel, Index row, Index tiles) {
  uintptr_t ahead = panel.ahead;
  for (; tiles; --tiles, row += MR) {
    const Real* weights = panel.weights + NV * kLanes;
    Vector sums[MR][NV];
    const Real* a[MR];
    UNROLL for (int m = 0; m < MR; ++m) {
      a[m] = g.a[row + m];
      load_vectors(sums[m], panel.weights);
    }
    const Index *tap = g.taps, *last = tap + g.tap_count;
    if (g.depth == 1) {
      asm volatile("" : "+r"(last));  // Or the tallest tiles read it from the stack at every tap.
      do {
        accumulate(sums, weights, [&](int m) INLINED { return lane_at(a[m] + *tap); });
      } while (++tap != last);
    } else {
      do {
        accumulate_run<Core>(sums, weights, a, *tap, g.depth, ahead, panel.ahead_step);
      } while (++tap != last);
    }
    finish_tile(g, panel, row, sums);
  }
  panel.ahead = ahead;
}

// Add `count` depth indices to a tile, with each lane of a row's vector as a factor in turn. For fewer than kLanes, the
// vector starts among values that have been added before.
template <int MR, int NV>
ALWAYS_INLINE void accumulate_lanes(Vector (&sums)[MR][NV], const Real*& weights, const Real* (&a)[MR],
                                    Index count = kLanes) {
  Vector factors[MR][1];
  UNROLL for (int m = 0; m < MR; ++m) a[m] += count - kLanes, load_and_advance(factors[m], a[m]);
  for_lanes<kLanes>([&](auto lane) INLINED {
    if (lane < kLanes - count) return;
    Vector w[NV];
    load_and_advance(w, weights);
    UNROLL for (int m = 0; m < MR; ++m) {
      UNROLL for (int v = 0; v < NV; ++v) multiply_add_lane<decltype(lane)::value>(sums[m][v], w[v], factors[m][0]);
    }
  });
}

// gemm_tiles for out-of-order cores that multiply by lane, and have registers to spare for everything else.
template <int MR, int NV>
__attribute__((noinline)) void lane_tiles(const Gemm& g, Panel& panel, Index row, Index tiles) {
  constexpr int kSteps =
      NV == kPanelVectors && MR >= 4 ? 2 : 1;  // In one pass of the loop. Most work is in these tiles.
  const Results results(g, panel.column);
  const Real* const* rows = g.a + row;
  const Real* const bias = panel.weights;
  const Index *const taps = g.taps, *const last_tap = taps + g.tap_count;
  const Index passes = g.depth / (kSteps * kLanes), rest = g.depth % (kSteps * kLanes);
  const uintptr_t ahead_step = panel.ahead_step;
  const bool is_ragged = panel.width != NV * kLanes;
  uintptr_t ahead = panel.ahead;
  for (const Index end = row + tiles * MR; row != end; row += MR, rows += MR) {
    const Real* weights = bias + NV * kLanes;
    Vector sums[MR][NV];
    UNROLL for (int m = 0; m < MR; ++m) load_vectors(sums[m], bias);
    const Index* tap = taps;
    do {
      const Real* a[MR];
      UNROLL for (int m = 0; m < MR; ++m) a[m] = rows[m] + *tap;
      NO_UNROLL for (Index left = passes; left; --left, ahead += kSteps * ahead_step) {
        UNROLL for (int step = 0; step < kSteps; ++step) {
          __builtin_prefetch(reinterpret_cast<const void*>(ahead + step * kLineBytes), 0, 2);
          accumulate_lanes(sums, weights, a);
        }
      }
      if (!rest) continue;
      if (kSteps > 1 && rest >= kLanes) accumulate_lanes(sums, weights, a);
      if (kSteps > 1 && kLanes > 4 && passes && rest % kLanes > 3) {
        accumulate_lanes(sums, weights, a, rest % kLanes);
        continue;
      }
      NO_UNROLL for (Index left = rest % kLanes; left; --left) {
        accumulate(sums, weights, [&](int m) INLINED { return lane_at(a[m]++); });
      }
    } while (++tap != last_tap);
    is_ragged ? store_ragged_tile(g, panel, row, sums) : results.store(row, sums);
  }
  panel.ahead = ahead;
}

// Tiles differ by at most one row, since a short last tile would have too few accumulators to hide the latency.
template <int NV, Pipeline Core>
void gemm_panel(const Gemm& g, Panel panel) {
  constexpr int kMost = smaller(tile_rows(NV), has_schedule(Core) ? kMostRowsInOrder : kRegisters);
  constexpr int kStepBytes = kDepthStep * kPanelVectors * kLanes * sizeof(Real);
  const unsigned rows = g.rows, tiles = (rows + kMost - 1) / kMost, height = rows / tiles, taller = rows % tiles;
  if (panel.ahead_step) panel.ahead_step = smaller((kStepBytes + tiles - 1) / tiles, 128);
  auto run = [&](Index tile_height, Index row, Index count) {
    with_constant<1, kMost>(tile_height, [&](auto mr) {
      constexpr int kRows = decltype(mr)::value;
      constexpr bool kIsScheduled = has_schedule(Core) && kRows >= kMost - 1;  // Short tiles are too rare for that.
      if constexpr (kMultipliesByLane && !kIsScheduled) {
        lane_tiles<kRows, NV>(g, panel, row, count);
      } else {
        gemm_tiles<kRows, NV, Core>(g, panel, row, count);
      }
    });
  };
  if (taller) run(height + 1, 0, taller);
  run(height, taller * (height + 1), tiles - taller);
}

// One row has too few sums in a panel to hide their latency, so it takes several panels at once.
constexpr int kPanelsOfARow = 8 / kPanelVectors, kRowVectors = kPanelsOfARow * kPanelVectors;

template <class T, class Load>
void multiply_row(const Gemm& g, Index column, const T* weights, Index panel_size, Load loaded) {
  constexpr Index kWidth = kPanelVectors * kLanes, kBytesAhead = 1024;
  auto at = [&](int v) INLINED { return weights + v / kPanelVectors * panel_size + v % kPanelVectors * kLanes; };
  Vector sums[1][kRowVectors];
  UNROLL for (int v = 0; v < kRowVectors; ++v) sums[0][v] = loaded(at(v));
  for (const Index* tap = g.taps; tap != g.taps + g.tap_count; ++tap) {
    for (const Real *a = g.a[0] + *tap, *end = a + g.depth; a != end; ++a) {
      weights += kWidth;
      UNROLL for (int v = 0; v < kRowVectors; ++v) {
        if (v % kPanelVectors * kLanes * sizeof(T) % 64 == 0) {
          __builtin_prefetch(bytes_after(at(v), kBytesAhead));
        }
        multiply_add(sums[0][v], loaded(at(v)), lane_at(a));
      }
    }
  }
  store_tile(g, 0, g.c_offset + column, sums);
}

// Returns how many columns it has covered, all in whole panels.
template <class T, class Load>
Index multiply_wide_row(const Gemm& g, const T* panels, Load loaded) {
  constexpr Index kWidth = kPanelVectors * kLanes, kStep = kRowVectors * kLanes;
  const Index rest = g.columns % kWidth, in_last_panel = rest && kWidth + rest <= kWidestPanel * kLanes ? kWidth : 0;
  const Index covered = larger(g.columns - in_last_panel, 0) / kStep * kStep, height = 1 + g.tap_count * g.depth;
  for (Index done = 0; done < covered; done += kStep) {
    const Index column = g.backwards ? covered - kStep - done : done;
    multiply_row(g, column, panels + column * height, kWidth * height, loaded);
  }
  return covered;
}

void gemm(const Gemm& g) {
  const Pipeline pipeline = kMultipliesByLane ? current_pipeline() : Pipeline::kOutOfOrder;
  Index column = g.rows == 1 ? multiply_wide_row(g, g.panels, [](const Real* p) INLINED { return load(p); }) : 0;
  for (const Real* weights = g.panels + column * (1 + g.tap_count * g.depth); column < g.columns;) {
    const Index left = g.columns - column, width = left <= kWidestPanel * kLanes ? left : kPanelVectors * kLanes;
    const Index vectors = (width + kLanes - 1) / kLanes;
    const Real* following = weights + (1 + g.tap_count * g.depth) * vectors * kLanes;
    const Real* ahead = width < left ? following : g.next;
    const Panel panel{weights, g.c_offset + column, width, uintptr_t(ahead ? ahead : weights), ahead != nullptr};
    with_constant<1, kWidestPanel>(vectors, [&](auto nv) {
      with_schedule<decltype(nv)::value>(
          pipeline, [&](auto core) { gemm_panel<decltype(nv)::value, decltype(core)::value>(g, panel); });
    });
    weights = following, column += width;
  }
}

}  // namespace
}  // namespace armconv
