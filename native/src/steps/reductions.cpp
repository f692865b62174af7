// Steps that work along the middle axis of [outer, n, inner].
#include <numeric>

#include "steps/copy.h"
#include "steps/typed.h"

namespace armconv {
namespace {

bool matches_around(const Tensor& x, const Tensor& y) { return x.shape[0] == y.shape[0] && x.shape[2] == y.shape[2]; }

// Call kernel(matrix) with lines as rows, for tensors whose inner size is 1.
template <class Kernel>
void for_row_matrices(const Frame& frame, const Tensor& x, const Tensor& y, double work, Kernel kernel) {
  frame.split(x.shape[0], x.size() * work, [&](Range rows, int) {
    kernel(Matrix{{frame.data(x) + rows.begin * x.strides[0], x.strides[0]},
                  {frame.data(y) + rows.begin * y.strides[0], y.strides[0]},
                  rows.size(),
                  x.shape[1]});
  });
}

// Call kernel(matrix) with lines as columns.
template <class Kernel>
void for_column_matrices(const Frame& frame, const Tensor& x, const Tensor& y, double work, Kernel kernel) {
  const Index inner = x.shape[2];
  auto run = [&](Range lines, int) {
    for_row_pieces(lines, inner, [&](Index first, Index count) {
      auto start = [&](const Tensor& t) { return reinterpret_cast<float*>(line(frame, t, first).data); };
      kernel(Matrix{{start(x), x.strides[1]}, {start(y), y.strides[1]}, x.shape[1], count});
    });
  };
  frame.split(x.shape[0] * inner, x.size() * work, run, kCacheLine / sizeof(float));
}

constexpr Index kShortRow = 6;

// Rows that would leave most lanes empty are turned into columns.
void softmax_short_rows(const Kernels& kernels, const Matrix& m, bool log) {
  constexpr Index kRows = 128;
  float turned[kShortRow * kRows];
  for (Index row = 0; row < m.rows; row += kRows) {
    const Index count = std::min(kRows, m.rows - row);
    copy_matrix({m.x.data + row * m.x.stride, m.x.stride, 1}, {turned, 1, kRows}, count, m.columns);
    kernels.softmax_columns({{turned, kRows}, {turned, kRows}, m.columns, count}, log);
    copy_matrix({turned, 1, kRows}, {m.y.data + row * m.y.stride, m.y.stride, 1}, count, m.columns);
  }
}

template <class Wide>
void fold_line(Elements x, Index count, Function function, int64_t divisor, Elements y, bool keeps_all) {
  using Limits = std::numeric_limits<Wide>;
  Wide total = function == Function::kMul, values[kWideChunk];
  if (function == Function::kMax) total = Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
  if (function == Function::kMin) total = Limits::has_infinity ? Limits::infinity() : Limits::max();
  for (Index start = 0; start < count; start += kWideChunk) {
    const Index size = std::min(kWideChunk, count - start);
    load_wide(x.from(start * x.stride), size, values);
    for (Index i = 0; i < size; ++i) values[i] = total = evaluate(function, total, values[i], Wide{});
    if (keeps_all) store_wide(values, size, y.from(start * y.stride));
  }
  total = evaluate(Function::kDiv, total, Wide(divisor), Wide{});
  if (!keeps_all) store_wide(&total, 1, y);
}

template <class Wide>
void rank_line(Elements x, Index count, const schema::Rank& op, Index k, Wide* values, int64_t* order, Elements best,
               Elements positions) {
  load_wide(x, count, values);
  std::iota(order, order + count, 0);
  auto is_below = [](Wide a, Wide b) { return a < b || (a == a && b != b); };
  std::partial_sort(order, order + k, order + count, [&](int64_t i, int64_t j) {
    if (is_below(values[i], values[j])) return !op.largest;
    if (is_below(values[j], values[i])) return op.largest;
    return op.prefer_last ? i > j : i < j;
  });
  store_wide(order, k, positions);
  for (Index i = 0; i < k; ++i) store_wide(values + order[i], 1, best.from(i * best.stride));
}

}  // namespace

StepPointer prepare(const schema::Fold& op, Setup& setup) {
  const Tensor y = setup.destination(op.y, 3), x = setup.source(op.x, 3, y.type);
  require(matches_around(x, y) && (y.shape[1] == 1 || y.shape[1] == x.shape[1]), "a reduction does not fit its result");
  const bool has_vector_form = y.type == DataType::kFloat32 && y.shape[1] == 1 && x.size();
  return make_step("reduce", [=, function = op.function, divisor = op.divisor](const Frame& frame) {
    if (has_vector_form && x.shape[2] == 1 && x.strides[1] == 1) {
      for_row_matrices(frame, x, y, 3, [&](const Matrix& m) { frame.kernels.fold_rows(m, int(function), divisor); });
    } else if (has_vector_form && x.has_dense_rows() && y.has_dense_rows()) {
      for_column_matrices(frame, x, y, 3,
                          [&](const Matrix& m) { frame.kernels.fold_columns(m, int(function), divisor); });
    } else {
      frame.split(x.shape[0] * x.shape[2], x.size() * 8 * kElementWork, [&](Range lines, int) {
        with_wide_type(x.type, [&](auto wide) {
          for (Index i = lines.begin; i < lines.end; ++i) {
            fold_line<decltype(wide)>(line(frame, x, i), x.shape[1], function, divisor, line(frame, y, i),
                                      y.shape[1] > 1);
          }
        });
      });
    }
  });
}

StepPointer prepare(const schema::Softmax& op, Setup& setup) {
  const Tensor y = setup.destination(op.y, 3, DataType::kFloat32), x = setup.source(op.x, 3, y.type);
  require(x.has_shape_of(y) && x.has_dense_rows() && y.has_dense_rows(), "a softmax does not fit its result");
  return make_step("softmax", [x, y, log = op.log](const Frame& frame) {
    constexpr double kWork = 5 * kElementWork;
    if (x.shape[2] == 1 && x.strides[1] == 1 && y.strides[1] == 1) {
      for_row_matrices(frame, x, y, kWork, [&](const Matrix& m) {
        m.columns <= kShortRow ? softmax_short_rows(frame.kernels, m, log) : frame.kernels.softmax_rows(m, log);
      });
    } else {
      for_column_matrices(frame, x, y, kWork, [&](const Matrix& m) { frame.kernels.softmax_columns(m, log); });
    }
  });
}

StepPointer prepare(const schema::Normalize& op, Setup& setup) {
  const Tensor y = setup.destination(op.y, 2, DataType::kFloat32), x = setup.source(op.x, 2, y.type);
  const Tensor gamma = setup.source(op.gamma, 1, y.type), beta = setup.source(op.beta, 1, y.type);
  require(x.has_shape_of(y) && gamma.shape[0] == y.shape[1] && beta.has_shape_of(gamma) && x.has_dense_rows() &&
              y.has_dense_rows() && gamma.has_dense_rows() && beta.has_dense_rows(),
          "a normalisation does not fit its result");
  return make_step("layer norm", [=, epsilon = float(op.epsilon), centered = op.centered](const Frame& frame) {
    for_row_matrices(frame, x, y, 2 * kElementWork, [&](const Matrix& m) {
      frame.kernels.normalize_rows(m, frame.data(gamma), frame.data(beta), epsilon, centered);
    });
  });
}

StepPointer prepare(const schema::Rank& op, Setup& setup) {
  const Tensor best = setup.destination(op.values, 3), x = setup.source(op.x, 3, best.type);
  const Tensor positions = setup.destination(op.indices, 3, DataType::kInt64);
  require(matches_around(x, best) && positions.has_shape_of(best) && best.shape[1] <= x.shape[1],
          "a ranking does not fit its result");
  const auto values = setup.reserve_scratch<int64_t>(x.shape[1]), order = setup.reserve_scratch<int64_t>(x.shape[1]);
  return make_step("top k", [=](const Frame& frame) {
    frame.split(x.shape[0] * x.shape[2], x.size() * 8 * kElementWork, [&](Range lines, int thread) {
      with_wide_type(x.type, [&](auto wide) {
        std::byte* scratch = frame.scratch_of(thread);
        for (Index i = lines.begin; i < lines.end; ++i) {
          rank_line(line(frame, x, i), x.shape[1], op, best.shape[1],
                    reinterpret_cast<decltype(wide)*>(values.in(scratch)), order.in(scratch), line(frame, best, i),
                    line(frame, positions, i));
        }
      });
    });
  });
}

}  // namespace armconv
