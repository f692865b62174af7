// Batched matrix products, whose right-hand side is packed as it is needed, and attention made of two of them.
#include "steps/epilogue.h"
#include "steps/panels.h"

namespace armconv {
namespace {

constexpr Index kMostRows = 96;

// As an image, each matrix is one row; its rows are pixels and its columns are channels.
struct Product {
  Product(const schema::Multiply& op, const Setup& setup)
      : a(setup.source(op.a, 4, DataType::kFloat32)),
        b(setup.source(op.b, 4, DataType::kFloat32)),
        epilogue(op.y, setup, true),
        rows(a.shape[2]),
        depth(a.shape[3]),
        columns(b.shape[3]),
        matrices(a.shape[0] * a.shape[1]) {
    const auto& y = epilogue.y.shape;
    require(depth && a.has_dense_rows() && a.shape == decltype(a.shape){y[0], y[1], y[2], depth} &&
                b.shape == decltype(b.shape){y[0], y[1], depth, y[3]} && b.space != Space::kLocal,
            "two matrices do not fit their product");
  }

  double multiply_adds() const { return double(epilogue.y.size()) * depth; }

  Region region(Index matrix, Range own_rows, Range own_columns) const {
    return {matrix / a.shape[1], {matrix % a.shape[1], matrix % a.shape[1] + 1}, own_rows, own_columns};
  }

  void pack(const Frame& frame, const Region& region, float* packed) const {
    const float zero = 0;
    const float* first =
        Image::of(frame, b, region.batch).row(region.rows.begin) + region.channels.begin * b.strides[3];
    const Panels panels(frame.kernels, depth, region.channels.size());
    panels.fill(packed, Panels::kBias, {&zero, 0, 0});
    panels.fill(packed, {0, depth}, {first, b.strides[2], b.strides[3]});
  }

  // At most kMostRows rows.
  void multiply(const Frame& frame, const Region& region, const float* packed, const Image& left,
                const Image& y) const {
    const Image residual = epilogue.residual(frame, region.batch);
    const Index matrix = region.rows.begin, tap = 0;
    const float *sources[kMostRows], *residuals[kMostRows];
    float* results[kMostRows];
    for (Index i = 0, row = region.columns.begin; row < region.columns.end; ++i, ++row) {
      sources[i] = left.at(matrix, row), results[i] = y.at(matrix, row), residuals[i] = residual.at(matrix, row);
    }
    frame.kernels.gemm({sources, results, residual.data ? residuals : nullptr, region.columns.size(), &tap, 1, depth,
                        packed, region.channels.size(), region.channels.begin, nullptr, epilogue.clamp});
    epilogue.finish(frame, region, y, y);
  }

  Tensor a, b;
  Epilogue epilogue;
  Index rows, depth, columns, matrices;
};

// Call body(item, rows, scratch) over all rows of `items` pieces of work, cutting them only if threads would idle.
template <class Body>
void for_bands(const Frame& frame, Index items, Index rows, double work, Body body) {
  const Index threads = frame.threads_for(work),
              bands = items % threads && items < 4 * threads ? std::min(threads, rows) : 1;
  auto run = [&](Index task, int thread) {
    body(task / bands, share(rows, task % bands, bands), frame.scratch_of(thread));
  };
  frame.run(items * bands, threads, run);
}

template <class Body>
void for_blocks(Range rows, Index most, Body body) {
  for (Index block = 0, blocks = ceil_div(rows.size(), most); block < blocks; ++block) {
    const Range own = share(rows.size(), block, blocks);
    body(Range{rows.begin + own.begin, rows.begin + own.end});
  }
}

}  // namespace

StepPointer prepare(const schema::Multiply& op, Setup& setup) {
  constexpr Index kPackedFloats = 16 << 10;
  const Product p(op, setup);
  const Index width = std::min(p.columns, round_up(ceil_div(kPackedFloats, p.depth), setup.kernels.panel_width));
  const auto packed = setup.reserve_scratch<float>(Panels(setup.kernels, p.depth, width).floats());
  StepPointer step = make_step("matmul", [=](const Frame& frame) {
    const Index blocks = ceil_div(p.columns, width);
    const double work = p.multiply_adds() + p.b.size() * kElementWork;
    for_bands(frame, p.matrices * blocks, p.rows, work, [&](Index item, Range band, std::byte* scratch) {
      const Index first = item % blocks * width;
      Region region = p.region(item / blocks, band, {first, std::min(first + width, p.columns)});
      p.pack(frame, region, packed.in(scratch));
      for_blocks(band, kMostRows, [&](Range rows) {
        region.columns = rows;
        p.multiply(frame, region, packed.in(scratch), Image::of(frame, p.a, region.batch),
                   Image::of(frame, p.epilogue.y, region.batch));
      });
    });
  });
  step->multiply_adds = p.multiply_adds();
  return step;
}

// The scores exist only for one block of queries at a time.
StepPointer prepare(const schema::Attend& op, Setup& setup) {
  constexpr Index kScoreFloats = 24 << 10;
  setup.allows_local = true;
  const Product scoring(op.scores, setup), mixing(op.values, setup);
  setup.allows_local = false;
  require(scoring.epilogue.y.has_shape_of(mixing.a) && scoring.a.space != Space::kLocal &&
              mixing.epilogue.y.space != Space::kLocal,
          "the two products of an attention do not fit together");
  const Index block = std::clamp<Index>(kScoreFloats / scoring.columns, 24, kMostRows);
  const Index stride = round_up(scoring.columns, setup.kernels.lanes);
  const auto keys = setup.reserve_scratch<float>(Panels(setup.kernels, scoring.depth, scoring.columns).floats());
  const auto values = setup.reserve_scratch<float>(Panels(setup.kernels, mixing.depth, mixing.columns).floats());
  const auto scores = setup.reserve_scratch<float>(checked_product(block, stride));
  const double work = scoring.multiply_adds() + mixing.multiply_adds();
  StepPointer step = make_step("attention", [=](const Frame& frame) {
    for_bands(frame, scoring.matrices, scoring.rows, work, [&](Index matrix, Range band, std::byte* scratch) {
      Region wide = scoring.region(matrix, band, {0, scoring.columns}),
             narrow = mixing.region(matrix, band, {0, mixing.columns});
      scoring.pack(frame, wide, keys.in(scratch));
      mixing.pack(frame, narrow, values.in(scratch));
      for_blocks(band, block, [&](Range rows) {
        float* own = scores.in(scratch);
        const Image local{reinterpret_cast<float*>(uintptr_t(own) - rows.begin * stride * sizeof(float)), 0, stride, 1};
        wide.columns = narrow.columns = rows;
        scoring.multiply(frame, wide, keys.in(scratch), Image::of(frame, scoring.a, wide.batch), local);
        frame.kernels.softmax_rows({{own, stride}, {own, stride}, rows.size(), scoring.columns}, false);
        mixing.multiply(frame, narrow, values.in(scratch), local, Image::of(frame, mixing.epilogue.y, narrow.batch));
      });
    });
  });
  step->multiply_adds = work;
  return step;
}

}  // namespace armconv
