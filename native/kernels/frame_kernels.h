// The kernels that resize a frame. A line is a row or a column of it, and they take `lanes` lines at a time.
#pragma once

#include "kernels.h"

namespace armconv {

constexpr int kYuvBits = 20;
constexpr Index kMostFrameLanes = 16;

struct YuvMatrix {
  int32_t black, gain, red_v, green_u, green_v, blue_u;
};

// The pixels that the filter needs of some lines, as decoded[columns][channels][lanes].
struct FrameLines {
  const Index* offsets;  // [columns][components]: where each byte lies.
  Index columns, components, channels;
  bool is_yuv, bgr;
  YuvMatrix matrix;
  int32_t* decoded;
};

// (sum(value * weight >> dropped_bits) + bias) >> shift, within [0, highest]. Only the second pass drops bits.
struct FrameRounding {
  int32_t dropped_bits, bias, shift, highest;
};

// The columns or lines that one output reads, counted among those that any output needs.
struct FrameWindow {
  Index first, count;
};

// The decoded columns start with the first window.
struct FrameFilter {
  const FrameWindow* windows;
  const int32_t* weights;  // Those of each window in turn.
  Index outputs;
  FrameRounding rounding;
};

struct FrameKernels {
  Index lanes;
  // words[i][line] gets four bytes of that line. It is written in whole squares of lanes x lanes.
  void (*interleave)(const uint8_t* const* lines, Index begin, Index end, int32_t* words);
  // The offsets lead into such words, which need three spare bytes behind them; or from lines[component][line].
  void (*decode_interleaved)(const FrameLines&, const int32_t* words);
  void (*decode_scattered)(const FrameLines&, const uint8_t* const* lines);
  // Gives a row of y for each line. Those rows and `sums` have room for outputs * channels, rounded up to lanes.
  void (*filter_along)(const FrameFilter&, Index channels, const int32_t* decoded, int32_t* sums, Rows<int32_t> y);
  void (*filter_across)(const int32_t* const* lines, const int32_t* weights, Index taps, FrameRounding, float* y,
                        Index count);
};

}  // namespace armconv
