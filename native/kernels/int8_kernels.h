// The integer kernels of one instruction set. Every set gives the same results. Strides and offsets count bytes.
#pragma once

#include <cstdint>

#include "kernels.h"
#include "pipeline.h"

namespace armconv {

// Weights are packed, and sums finished, this many output channels at a time.
constexpr Index kPanel = 16;

// What comes before a panel's weights.
struct alignas(64) PanelHead {
  int32_t bias[kPanel];
  int32_t totals[kPanel];  // Of each column's weights.
  int32_t spills;          // How many follow the weights, or kUnpaired.
};

// See Multiplier::pairs_quads. Four weights for each column, taken out of a panel because their pair could overflow.
struct Spill {
  int8_t weights[kPanel * 4];
  int32_t tap, position;
};

// The panel has too many large weights to pair any.
constexpr int32_t kUnpaired = -1;

struct Requantizing;

// sums[row][column] = bias[column] + sum((a[row][shift + taps[t] + k] - zero_point) * weights[t][k][column]).
struct Products {
  const std::byte* const* a;  // With one more valid entry than there are rows.
  Index rows, shift;
  const Index* taps;
  Index tap_count, run;  // k counts up to `run` bytes.
  const PanelHead* panel;
  Index panel_bytes, columns;
  int32_t zero_point;
  int32_t* sums;  // [rows + 1][kPanel].
  Pipeline pipeline;
  const Requantizing* result;  // Or null. What becomes of the sums, which a kernel may then skip storing.
};

// One way to multiply, and the layout that it reads: weights[depth / group][kPanel][group].
struct Multiplier {
  // Null if this set lacks it. Returns how many of the first rows it has taken straight to their result.
  Index (*run)(const Products&);
  Index element_bytes;  // Of both activations and weights.
  Index group, step;    // Runs are padded with zero weights to a multiple of `step`.
  bool takes_unsigned;  // Activations, that is.
  bool pairs_quads;     // It adds two products in 16 bits, and four unless they are spilled.
};

// The most that weights of one sign may add up to, if their products with bytes are to fit 16 bits.
constexpr int kPairedTotal = 128;

// 8-bit integers of either kind are read as int8 after an exclusive or with `flip`.
struct ByteFormat {
  uint8_t flip;
  int32_t zero_point;  // Likewise flipped.
};

struct Narrowing : ByteFormat {
  int8_t low, high;
};

// The rounding rules of schema::Rounding, with the cases of kDouble that need fewer instructions.
enum class Rule {
  kDouble,
  kDoubleSmall,      // Every factor is in [0, 1/2).
  kDoubleRectified,  // And no result lies below the zero point.
  kHalfAway,
  kHalfEven,
};

// The factors of one panel, in the form that each rule takes.
union Factors {
  struct {
    int32_t fractions[kPanel], exponents[kPanel];
  } fixed;
  float singles[kPanel];
  double doubles[kPanel];
};

// The sums of one panel, and where each row of them goes.
struct Sums {
  const int32_t* values;
  Index rows, columns;
  std::byte* const* y;
  Index shift;
};

// Each row of a panel goes to y[row] + shift.
struct Requantizing {
  std::byte* const* y;
  Index shift;
  Rule rule;
  const Factors* factors;
  const Narrowing* narrowing;
};

// steps = curve(sums * scales) * gains.
struct Activation {
  enum Curve { kClip, kLeakyRelu, kSilu, kHardSwish, kGelu } curve;
  float alpha, beta;
  Narrowing narrowing;
  bool fits_int32;  // Whether the steps do, for any sums.
};

struct ActivationPanel {
  float scales[kPanel], gains[kPanel];
};

// y = curve(sums * (scale * scales) + bias).
struct Dequantizing {
  enum Curve { kNone, kSilu, kHardSwish } curve;
  float scale;
  const float *scales, *bias;
};

// steps = x * first * second, where all rows share their factors. There are at least kPanel columns.
struct ScaledRows {
  Rows<const float> x;
  const float *first, *second;
  Rows<int8_t> y;
  Index rows, columns;
};

struct ByteRows {
  const std::byte* x;
  std::byte* y;
  Index x_stride, y_stride, rows, count;
};

// An operand of a sum. Under kHalfEven it is multiplied by `factor`; else shifted left by 20 and multiplied by
// fraction * 2^(exponent - 31), which is at most one half.
struct Addend : ByteFormat {
  float factor;
  int32_t fraction, exponent;
};

struct Arithmetic {
  enum { kAdd, kSubtract, kMultiply } operation;
  Addend a, b;
  Rule rule;
  Factors factors;
  Narrowing narrowing;
};

// The cells of one pooling window, each with `channels` adjacent elements.
struct Cells {
  const std::byte* first;
  Index rows, row_stride, columns, column_stride, channels;
  void* y;
};

// All that Arm's dot products and matrix products bear on.
struct IntegerProducts {
  Multiplier words, bytes;
  Multiplier depthwise;  // Column c reads channel c of each tap, which is `group` adjacent pixels.
  void (*multiply_blocks)(const BlockProduct&);
};

struct IntegerKernels : IntegerProducts {
  void (*widen)(const ByteRows&, ByteFormat);  // To int16, less the zero point.
  // Likewise, with the value `distance` further on beside each, and `mask` on both. Null unless `depthwise` has groups.
  void (*pair_up)(const ByteRows&, Index distance, uint32_t mask, ByteFormat);
  void (*flip)(const ByteRows&, uint8_t flip);
  void (*requantize)(const Sums&, Rule, const Factors&, const Narrowing&);
  void (*to_floats)(const Sums&, const Dequantizing&);
  void (*activate)(const Sums&, const Activation&, const ActivationPanel&);
  void (*quantize_product)(const ScaledRows&, const Narrowing&);

  void (*round_blocks)(const float* x, Index block, const BlockFormat&, int8_t* rounded, RoundedChunk* chunks);

  void (*arithmetic)(const Arithmetic&, const int8_t* a, const int8_t* b, int8_t* y, Index count);
  void (*quantize)(const float* x, int8_t* y, Index count, float scale, bool half_away, const Narrowing&);
  void (*dequantize)(const int8_t* x, float* y, Index count, float scale, ByteFormat);
  void (*extend_range)(const float* x, Index count, Clamp& range);  // A NaN makes both ends NaN.
  void (*look_up)(const uint8_t* x, uint8_t* y, Index count, const uint8_t* table);
  void (*max_pool[2])(const Cells&);  // Of int8, then uint8.
  void (*sum_pool[4])(const Cells&);  // Of int8, uint8, int16 and uint16, into int32.
};

}  // namespace armconv
