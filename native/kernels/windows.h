// Kernels that slide a window along a row: pooling, and convolutions whose filters read one channel or a few.
#pragma once

#include "transfers.h"

namespace armconv {
namespace {

// Depthwise weights are packed for this many vectors of channels at a time. NEON then moves them in pairs.
constexpr int kDepthwiseVectors = kMovesPairs ? 2 : 1;
constexpr Index kDepthwiseWidth = kDepthwiseVectors * kLanes;

ALWAYS_INLINE const Real* weights_of(const DepthwiseRow& d, Index channel) {
  return d.weights + (channel & -kDepthwiseWidth) * (1 + d.taps) + (channel & (kDepthwiseWidth - 1));
}

// Where in a pixel the inputs of an output channel start. A vector holds this many Groups, or a channel in each lane.
template <int Groups>
ALWAYS_INLINE Index input_of(const DepthwiseRow& d, Index channel) {
  return Groups ? channel / kLanes * Groups * d.group_depth : channel;
}

// One input of each group, in all its lanes. Part of a vector has no second group.
template <int Groups, class Lanes>
ALWAYS_INLINE Vector spread(const DepthwiseRow& d, const Real* pixel, Lanes) {
  if constexpr (Groups == 2 && std::is_same_v<Lanes, Whole>) {
    return lane_numbers() < LaneBits{kLanes / 2} ? splat(lane_at(pixel)) : splat(lane_at(pixel + d.group_depth));
  }
  return splat(lane_at(pixel));
}

// The taps of output pixel x that fall inside the input row.
struct TapRange {
  Index first, end, origin;

  TapRange(const WindowRow& w, Index x) : first(0), end(w.kernel), origin(x * w.stride - w.pad) {
    if (origin < 0) first = (w.dilation - 1 - origin) / w.dilation;
    if (origin + (end - 1) * w.dilation >= w.width) end = larger(0, w.width - origin + w.dilation - 1) / w.dilation;
  }
};

template <class Lanes>
ALWAYS_INLINE void finish_depthwise(const DepthwiseRow& d, Index x, Index channel, Lanes lanes, Vector sum) {
  if (d.residual.data) sum += lanes.read(d.residual.data + x * d.residual.stride + channel);
  lanes.write(d.y.data + x * d.y.stride + channel, clamp(sum, d.clamp));
}

template <int Groups>
void depthwise_pixel(const DepthwiseRow& d, Index x) {
  const TapRange taps(d, x);
  for_vectors(d.channels, [&](Index channel, auto lanes) INLINED {
    const Real* weights = weights_of(d, channel);
    const Index input = input_of<Groups>(d, channel);
    Vector sum = load(weights);
    weights += (1 + d.first_tap) * kDepthwiseWidth;
    for (Index row = 0; row < d.row_count; ++row, weights += d.kernel * kDepthwiseWidth) {
      for (Index tap = taps.first; tap < taps.end; ++tap) {
        const Real* pixel = d.rows[row] + (taps.origin + tap * d.dilation) * d.pixel_stride + input;
        multiply_add(sum, Groups ? spread<Groups>(d, pixel, lanes) : lanes.read(pixel),
                     load(weights + tap * kDepthwiseWidth));
      }
    }
    finish_depthwise(d, x, channel, lanes, sum);
  });
}

// Neighbouring outputs share each load. Only the outer Kernel / 2 columns of the strip may lie outside the row.
template <int Kernel, int Stride, int Pixels, int Groups>
__attribute__((noinline)) void depthwise_strip(const DepthwiseRow& row, Index x) {
  constexpr int kSpan = (Pixels - 1) * Stride + Kernel, kMargin = Kernel / 2;
  const DepthwiseRow d = row;  // Or every store might change it.
  const Index origin = x * Stride - d.pad, first = -origin, end = d.width - origin;
  const Index step = d.pixel_stride * sizeof(Real), result_step = d.y.stride * sizeof(Real);
  const Vector low = splat(d.clamp.low), high = splat(d.clamp.high);
  auto convolve = [&](Index channel, const Real* weights, auto vectors, auto lanes) INLINED {
    constexpr int NV = decltype(vectors)::value;
    constexpr bool kIsWhole = std::is_same_v<decltype(lanes), Whole>;
    Vector sums[Pixels][NV];
    for_lanes<Pixels>([&](auto p) INLINED { load_vectors(sums[p], weights); });
    weights += (1 + d.first_tap) * kDepthwiseWidth;
    const Index start = origin * step + input_of<Groups>(d, channel) * sizeof(Real);
    NO_UNROLL for (const Real* const* line = d.rows; line != d.rows + d.row_count; ++line) {
      Vector w[Kernel][NV];
      UNROLL for (int i = 0; i < Kernel * NV; ++i) w[i / NV][i % NV] =
          load(weights + i / NV * kDepthwiseWidth + i % NV * kLanes);
      weights += Kernel * kDepthwiseWidth;
      const Real* pixel = bytes_after(*line, start);
      for_lanes<kSpan>([&](auto column) INLINED {
        asm("" : "+r"(pixel));  // Or the compiler keeps one address per column, on the stack.
        if ((column < kMargin && column < first) || (column >= kSpan - kMargin && column >= end)) {
          pixel = bytes_after(pixel, step);
          return;
        }
        Vector values[NV];
        if constexpr (Groups > 0) {
          UNROLL for (int v = 0; v < NV; ++v) values[v] = spread<Groups>(d, pixel, lanes);
          pixel = bytes_after(pixel, step);
        } else if constexpr (kIsWhole) {
          load_and_advance(values, pixel, step);
        } else {
          values[0] = lanes.read(pixel), pixel = bytes_after(pixel, step);
        }
        for_lanes<Pixels>([&](auto p) INLINED {
          constexpr int kTap = decltype(column)::value - decltype(p)::value * Stride;
          if constexpr (kTap >= 0 && kTap < Kernel) {
            UNROLL for (int v = 0; v < NV; ++v) multiply_add(sums[p][v], values[v], w[kTap][v]);
          }
        });
      });
    }
    if (d.residual.data) {
      const Real* residual = d.residual.data + x * d.residual.stride + channel;
      for_lanes<Pixels>([&](auto p) INLINED {
        asm("" : "+r"(residual));
        UNROLL for (int v = 0; v < NV; ++v) sums[p][v] += lanes.read(residual + v * kLanes);
        residual = bytes_after(residual, d.residual.stride * sizeof(Real));
      });
    }
    Real* y = d.y.data + x * d.y.stride + channel;
    for_lanes<Pixels>([&](auto p) INLINED {
      asm("" : "+r"(y));
      UNROLL for (int v = 0; v < NV; ++v) sums[p][v] = at_most(at_least(sums[p][v], low), high);
      kIsWhole ? store_vectors(y, sums[p]) : lanes.write(y, sums[p][0]);
      y = bytes_after(y, result_step);
    });
  };
  Index channel = 0;
  for (const Real* weights = d.weights; channel + kDepthwiseWidth <= d.channels; channel += kDepthwiseWidth) {
    convolve(channel, weights, std::integral_constant<int, kDepthwiseVectors>{}, Whole{});
    weights += kDepthwiseWidth * (1 + d.taps);
  }
  constexpr std::integral_constant<int, 1> kOne;
  if (kDepthwiseVectors > 1 && channel + kLanes <= d.channels) {
    convolve(channel, weights_of(d, channel), kOne, Whole{});
    channel += kLanes;
  }
  if (channel < d.channels) convolve(channel, weights_of(d, channel), kOne, Part{int(d.channels - channel)});
}

template <int Kernel, int Stride, int Groups = 0>
void depthwise_strips(const DepthwiseRow& d) {
  constexpr int kFewest = 4, kMost = Kernel < 7 ? 8 : 7;
  Index x = 0, end = d.pixels;
  while (x < end && x * Stride - d.pad < -(Kernel / 2)) depthwise_pixel<Groups>(d, x++);
  while (x < end && (end - 1) * Stride - d.pad + Kernel / 2 >= d.width) depthwise_pixel<Groups>(d, --end);
  while (end - x >= kFewest) {
    const Index left = end - x, pixels = left <= kMost ? left : left < 2 * kMost ? left / 2 : kMost;
    with_constant<kFewest, kMost>(pixels,
                                  [&](auto n) { depthwise_strip<Kernel, Stride, decltype(n)::value, Groups>(d, x); });
    x += pixels;
  }
  while (x < end) depthwise_pixel<Groups>(d, x++);
}

void depthwise(const DepthwiseRow& d) {
  if (d.dilation == 1 && d.stride <= 2) {
    if (d.kernel == 3) return d.stride == 1 ? depthwise_strips<3, 1>(d) : depthwise_strips<3, 2>(d);
    if (d.kernel == 5) return d.stride == 1 ? depthwise_strips<5, 1>(d) : depthwise_strips<5, 2>(d);
    if (d.kernel == 7 && d.stride == 1) return depthwise_strips<7, 1>(d);
  }
  for (Index x = 0; x < d.pixels; ++x) depthwise_pixel<0>(d, x);
}

[[maybe_unused]] inline void grouped(const DepthwiseRow& d) {
  with_constant<1, most_groups_in_vector(kLanes)>(kLanes / d.group_width, [&](auto groups) {
    constexpr int kGroups = decltype(groups)::value;
    d.stride == 1 ? depthwise_strips<3, 1, kGroups>(d) : depthwise_strips<3, 2, kGroups>(d);
  });
}

template <bool Maximum, int Vectors, class Lanes>
ALWAYS_INLINE void pool_channels(const WindowRow& w, const TapRange& taps, Real* y, Index channel, Lanes lanes) {
  float neutral = !Maximum ? 0 : -kInfinity;
  if (Maximum && (!w.row_count || taps.first >= taps.end)) {
    const volatile float lowest = -__FLT_MAX__;  // In float16 the run must see this overflow, and not the compiler.
    neutral = lowest;
  }
  Vector totals[Vectors];
  UNROLL for (int v = 0; v < Vectors; ++v) totals[v] = splat(neutral);
  const Index step = w.dilation * w.pixel_stride, start = taps.origin * w.pixel_stride + taps.first * step + channel;
  for (Index row = 0; row < w.row_count; ++row) {
    const Real* line = w.rows[row];
    for (Index tap = taps.first, at = start; tap < taps.end; ++tap, at += step) {
      Vector values[Vectors] = {lanes.read(line + at)};
      if constexpr (Vectors > 1) load_vectors(values, line + at);
      UNROLL for (int v = 0; v < Vectors; ++v) totals[v] =
          Maximum ? maximum(totals[v], values[v]) : totals[v] + values[v];
    }
  }
  UNROLL for (int v = 0; v < Vectors; ++v) lanes.write(y + channel + v * kLanes, totals[v]);
}

template <bool Maximum>
void pool(const WindowRow& w) {
  for (Index x = 0; x < w.pixels; ++x) {
    const TapRange taps(w, x);
    Real* y = w.y.data + x * w.y.stride;
    for (Index channel = 0; channel < w.channels;) {
      const Index vectors = smaller((w.channels - channel) / kLanes, 8);
      if (!vectors) {
        pool_channels<Maximum, 1>(w, taps, y, channel, Part{int(w.channels - channel)});
        break;
      }
      with_constant<1, 8>(
          vectors, [&](auto n) INLINED { pool_channels<Maximum, decltype(n)::value>(w, taps, y, channel, Whole{}); });
      channel += vectors * kLanes;
    }
  }
}

}  // namespace
}  // namespace armconv
