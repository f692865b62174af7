// Element-wise steps on 8-bit integers.
#include <cmath>

#include "cpu.h"
#include "steps/int8_formats.h"

namespace armconv {
namespace {

// Tensors of one shape, with dense rows.
Tensor result_rows(const Setup& setup, const schema::View& view, std::optional<DataType> type = {}) {
  const Tensor y = setup.destination(view, -1, type);
  require(y.has_dense_rows(), "a result's rows are not dense");
  return y;
}

Tensor operand_rows(const Setup& setup, const schema::View& view, const Tensor& y, std::optional<DataType> type = {}) {
  const Tensor x = setup.source(view, -1, type);
  require(x.has_shape_of(y) && x.has_dense_rows(), "an operand does not fit the result");
  return x;
}

// Call body(first element, count, thread) on stretches of rows.
template <class Body>
void for_stretches(const Frame& frame, const Tensor& y, const Body& body) {
  auto stretch = [&](Range range, int thread) {
    for_row_pieces(range, y.row_length(), [&](Index start, Index count) { body(start, count, thread); });
  };
  frame.split(y.size(), y.size() * kElementWork, stretch, kCacheLine);
}

template <class T>
T* at(const Frame& frame, const Tensor& t, Index element) {
  return frame.data<T>(t) + t.locate(element, t.rank);
}

Addend addend(const schema::Term& term, schema::Rounding rounding) {
  const ByteFormat format = byte_format(term.view.type, term.zero_point);
  if (rounding == schema::Rounding::kHalfEven) return {format, float(term.factor), 0, 0};
  require(term.factor >= 0 && term.factor <= INT32_MAX && term.exponent >= -62 && term.exponent <= -31,
          "a factor is out of range");
  return {format, 0, int32_t(term.factor), int32_t(term.exponent + 31)};
}

void quantize(const Frame& frame, const IntegerKernels& kernels, const Tensor& x, const Tensor& y, float scale,
              bool half_away, const Narrowing& narrowing) {
  for_stretches(frame, y, [&](Index start, Index count, int) {
    kernels.quantize(at<float>(frame, x, start), at<int8_t>(frame, y, start), count, scale, half_away, narrowing);
  });
}

}  // namespace

StepPointer prepare(const schema::IntegerBinary& op, Setup& setup) {
  const Tensor y = result_rows(setup, op.y.view), a = operand_rows(setup, op.a.view, y),
               b = operand_rows(setup, op.b.view, y);
  const Requantizer result(op.y, setup, 1);
  const auto operation = op.function == Function::kMul   ? Arithmetic::kMultiply
                         : op.function == Function::kSub ? Arithmetic::kSubtract
                                                         : Arithmetic::kAdd;
  const Arithmetic arithmetic{
      operation,       addend(op.a, op.y.rounding), addend(op.b, op.y.rounding), result.rule, result.panels[0],
      result.narrowing};
  return make_step("arithmetic int8", [=, &kernels = select_integer_kernels()](const Frame& frame) {
    for_stretches(frame, y, [&](Index start, Index count, int) {
      kernels.arithmetic(arithmetic, at<int8_t>(frame, a, start), at<int8_t>(frame, b, start),
                         at<int8_t>(frame, y, start), count);
    });
  });
}

StepPointer prepare(const schema::ToBytes& op, Setup& setup) {
  const Tensor y = result_rows(setup, op.y), x = operand_rows(setup, op.x, y, DataType::kFloat32);
  const Narrowing narrowing = narrowing_to(y.type, op.zero_point);
  const bool half_away = op.rounding == schema::Rounding::kHalfAway;
  return make_step("quantize", [=, scale = float(op.scale), &kernels = select_integer_kernels()](const Frame& frame) {
    quantize(frame, kernels, x, y, scale, half_away, narrowing);
  });
}

StepPointer prepare(const schema::FromBytes& op, Setup& setup) {
  const Tensor y = result_rows(setup, op.y, DataType::kFloat32), x = operand_rows(setup, op.x, y);
  const ByteFormat format = byte_format(x.type, op.zero_point);
  return make_step("dequantize", [=, scale = float(op.scale), &kernels = select_integer_kernels()](const Frame& frame) {
    for_stretches(frame, y, [&](Index start, Index count, int) {
      kernels.dequantize(at<int8_t>(frame, x, start), at<float>(frame, y, start), count, scale, format);
    });
  });
}

StepPointer prepare(const schema::ToBytesDynamically& op, Setup& setup) {
  const Tensor y = result_rows(setup, op.y, DataType::kUint8), x = operand_rows(setup, op.x, y, DataType::kFloat32);
  const Tensor scale_result = setup.destination(op.scale, 0, DataType::kFloat32),
               zero_point_result = setup.destination(op.zero_point, 0, DataType::kUint8);
  const Slot<Clamp> ranges = setup.reserve_scratch<Clamp>(1);
  return make_step("dynamic quantize", [=, &kernels = select_integer_kernels()](const Frame& frame) {
    auto range_of = [&](int thread) -> Clamp& { return *ranges.in(frame.scratch_of(thread)); };
    for (int thread = 0; thread < frame.pool->size(); ++thread) range_of(thread) = {0, 0};
    for_stretches(frame, y, [&](Index start, Index count, int thread) {
      kernels.extend_range(at<float>(frame, x, start), count, range_of(thread));
    });
    Clamp range{0, 0};
    for (int thread = 0; thread < frame.pool->size(); ++thread) {
      const float ends[]{range_of(thread).low, range_of(thread).high};
      kernels.extend_range(ends, 2, range);
    }
    const float scale = range.high > range.low ? (range.high - range.low) / 255 : 1;
    const auto zero_point = uint8_t(std::fmin(std::fmax(std::nearbyint(-range.low / scale), 0.f), 255.f));
    *frame.data(scale_result) = scale, *frame.data<uint8_t>(zero_point_result) = zero_point;
    quantize(frame, kernels, x, y, scale, false, narrowing_to(y.type, zero_point));
  });
}

StepPointer prepare(const schema::Translate& op, Setup& setup) {
  const Tensor y = result_rows(setup, op.y), x = operand_rows(setup, op.x, y),
               table = setup.source(op.entries, 1, y.type);
  require(element_bytes(x.type) == 1 && element_bytes(y.type) == 1 && table.shape[0] == 256 && table.has_dense_rows(),
          "a table does not fit its keys");
  return make_step("table", [=, &kernels = select_integer_kernels()](const Frame& frame) {
    for_stretches(frame, y, [&](Index start, Index count, int) {
      kernels.look_up(at<uint8_t>(frame, x, start), at<uint8_t>(frame, y, start), count, frame.data<uint8_t>(table));
    });
  });
}

}  // namespace armconv
