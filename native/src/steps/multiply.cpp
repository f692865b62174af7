// Batched matrix products, whose right-hand side is packed as it is needed.
#include "steps/epilogue.h"
#include "steps/panels.h"

namespace armconv {
namespace {

class Multiply : public Step {
 public:
  Multiply(const schema::Multiply& op, Setup& setup)
      : a_(setup.source(op.a, 4, DataType::kFloat32)),
        b_(setup.source(op.b, 4, DataType::kFloat32)),
        epilogue_(op.y, setup, true),
        depth_(a_.shape[3]) {
    const auto& y = epilogue_.y.shape;
    require(depth_ && a_.has_dense_rows() && a_.shape == decltype(a_.shape){y[0], y[1], y[2], depth_} &&
                b_.shape == decltype(b_.shape){y[0], y[1], depth_, y[3]},
            "two matrices do not fit their product");
    kernel = "matmul", multiply_adds = double(epilogue_.y.size()) * depth_;
    block_columns_ = std::min(y[3], round_up(ceil_div<Index>(kPackedFloats, depth_), setup.kernels.panel_width));
    packed_ = setup.reserve_scratch<float>(Panels(setup.kernels, depth_, block_columns_).floats());
  }

  void run(const Frame& frame) const override {
    const auto& y = epilogue_.y.shape;
    const Index blocks = ceil_div(y[3], block_columns_), matrices = y[0] * y[1] * blocks;
    const Index bands = std::min(ceil_div(frame.threads_for(multiply_adds), matrices), y[2]);
    frame.split(matrices * bands, multiply_adds + b_.size() * kElementWork, [&](Range tasks, int thread) {
      for (Index task = tasks.begin; task < tasks.end; ++task) {
        const Index column = task / bands % blocks * block_columns_, item = task / bands / blocks;
        const Region region{item / y[1],
                            {item % y[1], item % y[1] + 1},
                            share(y[2], task % bands, bands),
                            {column, std::min(column + block_columns_, y[3])}};
        compute(frame, region, packed_.in(frame.scratch_of(thread)));
      }
    });
  }

 private:
  static constexpr Index kPackedFloats = 16 << 10, kRows = 96;

  // As an image, each matrix is one row, its rows are pixels and its columns channels.
  void compute(const Frame& frame, Region region, float* packed) const {
    const Image a = Image::of(frame, a_, region.batch), b = Image::of(frame, b_, region.batch);
    const Image y = Image::of(frame, epilogue_.y, region.batch), residual = epilogue_.residual(frame, region.batch);
    const Index matrix = region.rows.begin, tap = 0;
    const float zero = 0;
    const Panels panels(frame.kernels, depth_, region.channels.size());
    panels.fill(packed, Panels::kBias, {&zero, 0, 0});
    panels.fill(packed, {0, depth_},
                {b.row(matrix) + region.channels.begin * b.channel_stride, b.pixel_stride, b.channel_stride});
    for (const Range rows = region.columns; region.columns.begin < rows.end; region.columns.begin += kRows) {
      region.columns.end = std::min(region.columns.begin + kRows, rows.end);
      const float *sources[kRows], *residuals[kRows];
      float* results[kRows];
      for (Index i = 0, row = region.columns.begin; row < region.columns.end; ++i, ++row) {
        sources[i] = a.at(matrix, row), results[i] = y.at(matrix, row), residuals[i] = residual.at(matrix, row);
      }
      frame.kernels.gemm({sources, results, residual.data ? residuals : nullptr, region.columns.size(), &tap, 1, depth_,
                          packed, region.channels.size(), region.channels.begin, nullptr, epilogue_.clamp});
      epilogue_.finish(frame, region, y, y);
    }
  }

  Tensor a_, b_;
  Epilogue epilogue_;
  Index depth_, block_columns_;
  Slot<float> packed_;
};

}  // namespace

StepPointer prepare(const schema::Multiply& op, Setup& setup) { return std::make_unique<Multiply>(op, setup); }

}  // namespace armconv
