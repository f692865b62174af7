// Steps in scalar fixed-point arithmetic: the rounding rules for any type, and softmax.
#include "steps/int8_formats.h"
#include "steps/typed.h"

namespace armconv {
namespace {

using schema::Rounding;

// a * b / 2^bits, rounding halves up. The product wraps, as NumPy's does.
int64_t multiply_fractions(int64_t a, int64_t b, int bits = 31) {
  return int64_t(uint64_t(a) * uint64_t(b) + (uint64_t(1) << bits >> 1)) >> bits;
}

// x / 2^bits, rounding halves away from zero.
int64_t shift_rounding(int64_t x, int bits) {
  const int64_t size = (std::abs(x) + (int64_t(1) << bits >> 1)) >> bits;
  return x < 0 ? -size : size;
}

int64_t saturate_int32(int64_t x) { return std::clamp<int64_t>(x, INT32_MIN, INT32_MAX); }

// A NaN becomes the lowest.
int64_t whole(double x) { return int64_t(x > -0x1p62 ? std::min(x, 0x1p62) : -0x1p62); }

int64_t multiply(double x, double factor, int64_t exponent, Rounding rounding) {
  switch (rounding) {
    case Rounding::kHalfEven:
      return whole(std::nearbyint(float(x) * float(factor)));
    case Rounding::kHalfAway:
      return whole(std::round(x * factor));
    case Rounding::kQ15:
      return multiply_fractions(whole(x), whole(factor), int(std::clamp<int64_t>(-exponent, 0, 62)));
    default:
      const int left = int(std::clamp<int64_t>(exponent + 31, 0, 31)),
                right = int(std::clamp<int64_t>(-31 - exponent, 0, 62));
      const int64_t raised = saturate_int32(saturate_int32(whole(x)) * (int64_t(1) << left));
      return shift_rounding(multiply_fractions(raised, whole(factor)), right);
  }
}

// 1 / (1 + x) for a 31-bit fraction x, by three steps of Newton's method with two whole bits.
int64_t reciprocal_of_one_plus(int64_t x) {
  constexpr int64_t kOne = 1 << 29, kIntercept = (48 * kOne + 8) / 17, kSlope = -((32 * kOne + 8) / 17);
  const int64_t half = (x + 4 * kOne) >> 1;
  int64_t y = kIntercept + multiply_fractions(half, kSlope);
  for (int i = 0; i < 3; ++i) y += saturate_int32(4 * multiply_fractions(y, kOne - multiply_fractions(half, y)));
  return saturate_int32(2 * y);
}

// Unsigned bytes with the order of x's type.
void softmax_row(const uint8_t* x, uint8_t to_unsigned, Index count, const int32_t* exponentials, Elements y) {
  uint8_t largest = 0;
  for (Index i = 0; i < count; ++i) largest = std::max<uint8_t>(largest, x[i] ^ to_unsigned);
  auto power = [&](Index i) { return exponentials[largest - (x[i] ^ to_unsigned)] & INT32_MAX; };
  uint64_t total = 0;
  for (Index i = 0; i < count; ++i) total += shift_rounding(power(i), 12);
  total = std::max<uint64_t>(total, 1 << 12);
  const int length = 64 - __builtin_clzll(total), bits = 8 * int(element_bytes(y.type));
  const int64_t share = reciprocal_of_one_plus(int64_t(total << (64 - length) >> 32) + INT32_MIN);
  const int64_t lowest = y.type == DataType::kInt8 || y.type == DataType::kInt16 ? -(1 << (bits - 1)) : 0;
  for (Index start = 0; start < count; start += kWideChunk) {
    int64_t steps[kWideChunk];
    const Index size = std::min(kWideChunk, count - start);
    for (Index i = 0; i < size; ++i) {
      const int64_t step = shift_rounding(multiply_fractions(power(start + i), share), length + 11 - bits);
      steps[i] = lowest + std::min<int64_t>(step, (1 << bits) - 1);
    }
    store_wide(steps, size, y.from(start * y.stride));
  }
}

}  // namespace

StepPointer prepare(const schema::Requantize& op, Setup& setup) {
  const Tensor y = setup.destination(op.y.view), x = setup.source(op.x), factors = setup.source(op.y.factors),
               exponents = setup.source(op.y.exponents, -1, DataType::kInt32);
  require(x.has_shape_of(y) && factors.has_shape_of(y) && exponents.has_shape_of(y),
          "an operand does not fit the result");
  require(op.y.zero_point >= INT32_MIN && op.y.zero_point <= UINT32_MAX, "a zero point is out of range");
  return make_step("requantize", [=, result = op.y, zero_point = double(op.zero_point)](const Frame& frame) {
    frame.split(y.size(), y.size() * 16 * kElementWork, [&](Range range, int) {
      double values[kWideChunk], fractions[kWideChunk];
      int64_t integers[kWideChunk];
      auto requantize_chunk = [&](Index start, Index count) {
        auto chunk_of = [&](const Tensor& t) { return along(frame, t, t.rank - 1, t.locate(start, t.rank)); };
        load_wide(chunk_of(x), count, values), load_wide(chunk_of(factors), count, fractions);
        load_wide(chunk_of(exponents), count, integers);
        for (Index i = 0; i < count; ++i) {
          const uint64_t steps = multiply(values[i] - zero_point, fractions[i], integers[i], result.rounding);
          integers[i] = std::min(std::max(int64_t(steps + result.zero_point), result.low), result.high);
        }
        store_wide(integers, count, chunk_of(y));
      };
      for_row_pieces(range, y.row_length(), requantize_chunk, kWideChunk);
    });
  });
}

StepPointer prepare(const schema::IntegerSoftmax& op, Setup& setup) {
  const Tensor y = setup.destination(op.y, 2), x = setup.source(op.x, 2),
               table = setup.source(op.exponentials, 1, DataType::kInt32);
  require(x.has_shape_of(y) && x.has_dense_rows() && element_bytes(y.type) <= 2 && table.shape[0] == 256 &&
              table.has_dense_rows(),
          "a softmax does not fit its result");
  const uint8_t to_unsigned = byte_format(x.type, 0).flip ^ 128;
  return make_step("softmax int8", [=](const Frame& frame) {
    frame.split(y.shape[0], y.size() * 16 * kElementWork, [&](Range rows, int) {
      for (Index row = rows.begin; row < rows.end; ++row) {
        softmax_row(frame.data<uint8_t>(x) + row * x.strides[0], to_unsigned, x.shape[1], frame.data<int32_t>(table),
                    along(frame, y, 1, row * y.strides[0]));
      }
    });
  });
}

}  // namespace armconv
