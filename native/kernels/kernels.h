// The float kernels of one instruction set. They neither allocate nor schedule, and touch no byte outside their rows.
// Strides count elements.
#pragma once

#include <cstddef>
#include <cstdint>

namespace armconv {

using Index = std::ptrdiff_t;

// The result may lie outside the array, where adding to a pointer is undefined.
template <class T>
__attribute__((always_inline)) inline T* bytes_after(T* p, Index bytes) {
  return reinterpret_cast<T*>(uintptr_t(p) + bytes);
}

// IEEE binary16.
struct Half {
  uint16_t bits;

  Half() = default;
  explicit Half(double value);
  operator float() const;
};

// The kernels and steps that slide windows over images are compiled once for each precision.
#if defined(ARMCONV_HALF)
using Real = Half;
#else
using Real = float;
#endif
constexpr bool kIsFloat16 = sizeof(Real) == sizeof(Half);

struct Clamp {
  float low, high;
};

// Rows of adjacent elements.
template <class T>
struct Rows {
  T* data;
  Index stride;
};

// c[row][column] = clamp(bias[column] + sum(a[row][taps[t] + k] * weights[t][k][column]) + residual[row][column]).
template <class T>
struct GemmOf {
  const T* const* a;
  T* const* c;
  const T* const* residual;  // Or null.
  Index rows;
  const Index* taps;
  Index tap_count, depth;
  const T* panels;  // Those of these columns; see Panels.
  Index columns;
  Index c_offset;  // Added to every pointer of c and residual.
  const T* next;   // The panels that the following call reads, or null.
  Clamp clamp;
  bool backwards = false;  // A hint that the last panels are the likeliest to be in the cache.
};

// c[row][column] = clamp(sum(a[row][k] * b[k][column]) + residual[row][column]), where b is by rows or by columns.
struct Strip {
  const float* const* a;
  float* const* c;
  const float* const* residual;  // Or null.
  Index rows;
  Rows<const float> b;
  Index depth, columns;
  Clamp clamp;
};

enum class Halves { kUpper, kFloat16 };  // Two ways to hold a float in 16 bits.

constexpr Index kBlockColumns = 16, kBlockStreams = 4;  // In a panel, and the panels that one row takes at once.

// Weights of 4 or 8 bits, in panels of kBlockColumns. A panel has each column's bias, and then for each chunk of the
// depth: the columns' scales, their zero points, and groups with four bytes of each column. Those are four signed
// codes, or eight unsigned ones, the first four in the low halves. A float of two bytes is the upper half of one.
struct BlockFormat {
  int bits;
  Index depth, chunk;  // A chunk has 16 or 32 values.
  Index scale_bytes, zero_point_bytes;
  float zero_point;  // Of all, if they take no bytes.
  Index panel_bytes;
};

// A chunk of values that were rounded to whole steps, and the sum of those whole numbers.
struct RoundedChunk {
  float step, negated_total;
};

// y = x * weights + bias. The integer kernels read x as `rounded` and `chunks`, whose rows follow each other.
struct BlockProduct {
  BlockFormat format;
  const std::byte* panels;
  Rows<const float> x;
  const int8_t* rounded;
  const RoundedChunk* chunks;
  Rows<float> y;
  Index rows, columns;
};

// For each row of a Gemm: Kernels::sparse_width sums, and a mask for every Kernels::sparse_depth values of each tap.
template <class T>
struct SparseScratchOf {
  T* sums;
  uint64_t* masks;
};

// One output row of a window over channels-last pixels.
template <class T>
struct WindowRowOf {
  const T* const* rows;  // The input rows that the window meets, each from its first pixel.
  Index row_count;
  Index width, pixel_stride;  // Of the input.
  Index kernel, stride, dilation, pad;
  Index pixels, channels;  // Of the output.
  Rows<T> y;
};

template <class T>
struct DepthwiseRowOf : WindowRowOf<T> {
  const T* weights;  // For each `depthwise_width` channels: the bias, then the taps row by row.
  Index taps, first_tap;
  Rows<const T> residual;
  Clamp clamp;
  // For `grouped`: the inputs of a group, each of which is a row of its own, and its filters.
  Index group_depth, group_width;
};

// Groups of eight filters are common, so they may share a wider vector.
constexpr int most_groups_in_vector(Index lanes) { return lanes > 8 ? 2 : 1; }

// One square tile of a Winograd convolution, between its pixels and its frequencies.
template <class T>
struct WinogradInputOf {
  const T* const* pixels;  // Row by row; those outside the image point at zeros.
  Rows<T> frequencies;
  Index channels;
};

// The energy of a whole tile, and the least of its four middle pixels, one of which lies in every window.
struct TileEnergy {
  float total, middle;
};

template <class T>
struct WinogradOutputOf {
  Rows<const T> frequencies;
  T* const* pixels;          // Row by row; those outside the image point at spare memory.
  const T* const* residual;  // Likewise, or null.
  const T* bias;
  Index channels;
  Clamp clamp;
};

// F(size, kernel): a square kernel gives a tile of size x size outputs.
template <class T>
struct WinogradSchemeOf {
  Index size, kernel;
  TileEnergy (*input)(const WinogradInputOf<T>&);
  void (*output)(const WinogradOutputOf<T>&);
};

// Tiles of six pixels use the points 0, ±kNearPoint, ±kFarPoint and infinity. Those of float16 halve its error.
constexpr float kNearPoint = kIsFloat16 ? 0.75f : 1, kFarPoint = 2 * kNearPoint;

constexpr Index kLinePoints = 8;  // The pixels, and the frequencies, of a tile in one dimension.

// An operand that may repeat one value along each row.
template <class T>
struct BroadcastOf {
  const T* data;
  Index stride;
  bool repeats;
};

// y = function(a) or function(a, b), where `function` is a schema::Function. y may be a or b.
template <class T>
struct PointwiseOf {
  int function;
  float alpha, beta;
  BroadcastOf<T> a, b;
  Rows<T> y;
  Index rows, columns;
};

struct Matrix {
  Rows<const float> x;
  Rows<float> y;
  Index rows, columns;
};

struct PanelShape {
  Index lanes, panel_width, widest_panel;
};

// What both precisions have.
template <class T>
struct ImageKernels : PanelShape {
  void (*gemm)(const GemmOf<T>&);
  void (*sparse_gemm)(const GemmOf<T>&, SparseScratchOf<T>);  // Null where skipping zeros would not pay.
  Index sparse_width, sparse_depth;
  void (*depthwise)(const DepthwiseRowOf<T>&);
  void (*grouped)(const DepthwiseRowOf<T>&);  // For kernels 3 wide. Null where a product by lane is faster.
  Index depthwise_width;
  void (*max_pool)(const WindowRowOf<T>&);
  void (*sum_pool)(const WindowRowOf<T>&);  // Null in float16, which would lose too much.
  WinogradSchemeOf<T> winograd[3];
  float (*energy)(const T* x, Index count);  // The sum of squares, or in float16, which lacks the range, the largest.
  bool (*pointwise)(const PointwiseOf<T>&);  // False if the function has no vector form.
  bool multiplies_by_lane;                   // Then a run of adjacent factors is cheaper than as many taps.
};

using HalfKernels = ImageKernels<Half>;

struct Kernels : ImageKernels<float> {
  const char* name;

  // Null where the CPU cannot convert. The last takes one row, and returns how many columns it has covered.
  void (*narrow)(const float* floats, uint16_t* halves, Index count);
  void (*widen)(const uint16_t* halves, float* floats, Index count, Halves);
  Index (*multiply_half_row)(const GemmOf<float>&, const uint16_t* panels, Halves);
  void (*multiply_strip_by_rows)(const Strip&);
  void (*multiply_strip_by_columns)(const Strip&);
  void (*multiply_blocks)(const BlockProduct&);
  void (*line_input)(const WinogradInputOf<float>&);
  void (*line_output[2])(const WinogradOutputOf<float>&);            // Of four pixels, then of six.
  void (*square_rows)(const Matrix&);                                // The sum of each row's squares into y[row].
  void (*fold_rows)(const Matrix&, int function, float divisor);     // Each row into y[row][0].
  void (*fold_columns)(const Matrix&, int function, float divisor);  // Each column into y[0][column].
  void (*softmax_rows)(const Matrix&, bool log);
  void (*softmax_columns)(const Matrix&, bool log);
  void (*normalize_rows)(const Matrix&, const float* gamma, const float* beta, float epsilon, bool centered);
  void (*weighted_sum)(const float* const* rows, const float* weights, Index count, float* y, Index columns);
};

using Gemm = GemmOf<Real>;
using SparseScratch = SparseScratchOf<Real>;
using WindowRow = WindowRowOf<Real>;
using DepthwiseRow = DepthwiseRowOf<Real>;
using WinogradInput = WinogradInputOf<Real>;
using WinogradOutput = WinogradOutputOf<Real>;
using WinogradScheme = WinogradSchemeOf<Real>;
using Broadcast = BroadcastOf<Real>;
using Pointwise = PointwiseOf<Real>;

}  // namespace armconv
