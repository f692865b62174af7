// Stages that slide a window along rows: pooling, and convolutions whose filters read one channel or a few.
#include "steps/stage.h"

namespace armconv {
inline namespace ARMCONV_PRECISION {
namespace {

constexpr Index kChannelUnit = 16;  // A cache line, and a whole number of vectors.

// Every `step`-th pixel of an output row, from `first`.
struct Comb {
  Index row, first, step;

  Rows<Real> of(const Image& image, Index channel) const {
    return {image.data ? image.at(row, first) + channel : nullptr, step * image.pixel_stride};
  }
};

// Call body(window, its output pixels, first kernel row) to cover a task. With a stride of 1, a dilated window reads
// one comb of the input for each comb of the output, and on those it is an ordinary window.
// Each of the `inputs`, which are channels, starts a row of its own.
template <class Body>
void for_window_rows(const Stage& s, const Task& task, Range inputs, Range channels, const Real** rows, Body body) {
  const Axis& h = s.horizontal;
  const Index step = h.stride == 1 ? h.dilation : 1;
  for (Index first = task.columns.begin; first < std::min(task.columns.begin + step, task.columns.end); ++first) {
    const Index origin = h.at(first, 0), column = (origin % step + step) % step;
    const Index width = ceil_div(std::max<Index>(s.x.shape[2] - column, 0), step);
    for (Index row = task.rows.begin; row < task.rows.end; ++row) {
      const Range taps = s.vertical.taps_within(row, s.x.shape[1]);
      const Real** next = rows;
      for (Index tap = taps.begin; tap < taps.end; ++tap) {
        const Real* pixel = task.input.at(s.vertical.at(row, tap), width ? column : 0);
        for (Index input = inputs.begin; input < inputs.end; ++input) *next++ = pixel + input;
      }
      const Comb comb{row, first, step};
      const WindowRow window{rows,
                             next - rows,
                             width,
                             step * task.input.pixel_stride,
                             h.kernel,
                             h.stride,
                             h.dilation / step,
                             (column - origin) / step,
                             ceil_div(task.columns.end - first, step),
                             channels.size(),
                             comb.of(task.output, channels.begin)};
      body(window, comb, taps.begin);
    }
  }
}

// A depthwise convolution has a channel in each lane. One or two narrow groups fill a vector, and each input is spread
// over its group.
class Depthwise : public Convolution {
 public:
  Depthwise(const schema::Convolve& op, Setup& setup)
      : Convolution(op, setup), width_(real_kernels(setup).depthwise_width), is_narrow_(y.shape[3] > groups) {
    name = is_narrow_ ? "narrow groups" : "depthwise", work += is_narrow_ ? 0 : multiply_adds;
    channel_parts = ceil_div(y.shape[3], kChannelUnit);
    size_blocks(std::max(kBlockBytes / 8 / y.shape[3], std::min<Index>(y.shape[2], 512)));
    rows_ = setup.reserve_scratch<const Real*>(checked_product(vertical.kernel, depth));
    prepare_weights(setup, 'd', checked_product(1 + taps(), round_up(y.shape[3], width_)));
  }

  void compute(const Task& task) const override {
    const Range channels = share(y.shape[3], task.part, task.parts, kChannelUnit);
    const Real* own = packed(task.frame) + channels.begin * (1 + taps());
    const Image residual = epilogue.residual(task.frame, task.batch);
    const auto kernel = is_narrow_ ? real_kernels(task.frame).grouped : real_kernels(task.frame).depthwise;
    auto convolve = [&](const WindowRow& window, Comb comb, Index skipped) {
      const auto [added, stride] = comb.of(residual, channels.begin);
      const Index first_tap = skipped * depth * horizontal.kernel;
      kernel({window, own, taps(), first_tap, {added, stride}, epilogue.clamp, depth, y.shape[3] / groups});
    };
    const Index input = channels.begin / (y.shape[3] / groups) * depth;
    for_window_rows(*this, task, {input, input + depth}, channels, rows_.in(task.scratch), convolve);
    finish(task, channels);
  }

 private:
  Index taps() const { return vertical.kernel * depth * horizontal.kernel; }

  void pack(const Frame& frame, float* packed) const override {
    std::fill_n(packed, (1 + taps()) * round_up(y.shape[3], width_), 0.f);
    for (Index channel = 0; channel < y.shape[3]; ++channel) {
      float* lane = packed + channel / width_ * width_ * (1 + taps()) + channel % width_;
      *lane = frame.data(bias)[channel * bias.strides[0]];
      for (Index row = 0; row < vertical.kernel * depth; ++row) {
        const float* line = frame.data(weights) + weights.locate(channel * vertical.kernel + row / depth, 2);
        for (Index tap = 0; tap < horizontal.kernel; ++tap)
          *(lane += width_) = line[tap * weights.strides[2] + row % depth * weights.strides[3]];
      }
    }
  }

  Index width_;
  bool is_narrow_;
  Slot<const Real*> rows_;
};

class Pooling : public Stage {
 public:
  Pooling(const schema::Pooling& op, Setup& setup)
      : Stage(op.x, op.geometry, op.y, false, setup), is_maximum_(op.function == Function::kMax) {
    require(x.shape[3] == y.shape[3] && x.has_dense_rows(), "a pooled image does not fit its result");
    name = is_maximum_ ? "max pool" : "sum pool";
    work = y.size() * (2.0 * vertical.kernel * horizontal.kernel + kElementWork);
    channel_parts = ceil_div(y.shape[3], kChannelUnit);
    size_blocks(kBlockBytes / 8 / y.shape[3]);
    rows_ = setup.reserve_scratch<const Real*>(std::min(vertical.kernel, x.shape[1]));
  }

  void compute(const Task& task) const override {
    const Range channels = share(y.shape[3], task.part, task.parts, kChannelUnit);
    const auto pool = is_maximum_ ? real_kernels(task.frame).max_pool : real_kernels(task.frame).sum_pool;
    for_window_rows(*this, task, {channels.begin, channels.begin + 1}, channels, rows_.in(task.scratch),
                    [&](const WindowRow& window, Comb, Index) { pool(window); });
    finish(task, channels);
  }

 private:
  bool is_maximum_;
  Slot<const Real*> rows_;
};

}  // namespace

StagePointer make_depthwise(const schema::Convolve& op, Setup& setup) {
  const Tensor x = setup.source(op.x, 4, kRealType), weights = setup.source(op.weights, 4);
  const Index depth = weights.shape[3], groups = depth ? x.shape[3] / depth : 0;
  const Axis horizontal(op.geometry, 1, 1);
  const bool has_strips =
      real_kernels(setup).grouped && horizontal.kernel == 3 && horizontal.dilation == 1 && horizontal.stride <= 2;
  const Index lanes = real_kernels(setup).lanes, filled = groups * lanes;
  const bool is_narrow = has_strips && groups > 1 &&
                         (weights.shape[0] == filled || weights.shape[0] * most_groups_in_vector(lanes) == filled);
  if (!is_narrow && (depth != 1 || weights.shape[0] != groups)) return nullptr;
  return std::make_unique<Depthwise>(op, setup);
}

StagePointer make_stage(const schema::Pooling& op, Setup& setup) { return std::make_unique<Pooling>(op, setup); }

}  // namespace ARMCONV_PRECISION
}  // namespace armconv
