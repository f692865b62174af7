#include "steps/int8_formats.h"

#include "steps/typed.h"

namespace armconv {

ByteFormat byte_format(DataType type, int64_t zero_point) {
  require(type == DataType::kInt8 || type == DataType::kUint8, "a view does not hold 8-bit integers");
  const int flip = type == DataType::kUint8 ? 128 : 0;
  require(zero_point >= INT8_MIN + flip && zero_point <= INT8_MAX + flip, "a zero point is out of range");
  return {uint8_t(flip), int32_t(zero_point - flip)};
}

Narrowing narrowing_to(DataType type, int64_t zero_point, int64_t low, int64_t high) {
  const ByteFormat format = byte_format(type, zero_point);
  auto bound = [&](int64_t value) {
    return int8_t(std::clamp<int64_t>(value, INT8_MIN + format.flip, INT8_MAX + format.flip) - format.flip);
  };
  return {format, bound(std::min(low, high)), bound(high)};
}

int64_t integer_in(const Frame& frame, const Tensor& tensor, Index index) {
  int64_t value;
  load_wide(along(frame, tensor, -1, index * tensor.strides[0]), 1, &value);
  return value;
}

Requantizer::Requantizer(const schema::Requantized& result, const Setup& setup, Index channels, Index groups)
    : narrowing(narrowing_to(result.view.type, result.zero_point, result.low, result.high)) {
  const Tensor y = setup.destination(result.view), factors = setup.source(result.factors, -1, DataType::kFloat64),
               exponents = setup.source(result.exponents, -1, DataType::kInt32);
  require(factors.constant && exponents.constant && factors.has_shape_of(y) && exponents.has_shape_of(y) &&
              result.rounding != schema::Rounding::kQ15,
          "the factors do not fit their result");
  auto value = [](auto type, const Tensor& t, Index channel) {
    return reinterpret_cast<const decltype(type)*>(t.constant +
                                                   t.offset)[channel ? channel * t.strides[t.rank - 1] : 0];
  };

  rule = result.rounding == schema::Rounding::kHalfEven   ? Rule::kHalfEven
         : result.rounding == schema::Rounding::kHalfAway ? Rule::kHalfAway
         : narrowing.low < narrowing.zero_point           ? Rule::kDoubleSmall
                                                          : Rule::kDoubleRectified;
  const Index filters = channels / groups, width = round_up(filters, kPanel);
  panels.resize(groups * width / kPanel);
  for (Index column = 0; column < groups * width; ++column) {
    const Index channel = column / width * filters + std::min(column % width, filters - 1), lane = column % kPanel;
    const double factor = value(double{}, factors, channel);
    Factors& panel = panels[column / kPanel];
    if (rule == Rule::kHalfEven) {
      panel.singles[lane] = float(factor);
    } else if (rule == Rule::kHalfAway) {
      panel.doubles[lane] = factor;
    } else {
      const int64_t exponent = factor == 0 ? -1 : value(int32_t{}, exponents, channel) + int64_t(31);
      require(factor >= INT32_MIN && factor <= INT32_MAX && std::abs(exponent) <= 31, "a factor is out of range");
      panel.fixed.fractions[lane] = int32_t(factor), panel.fixed.exponents[lane] = int32_t(exponent);
      if (exponent >= 0 || factor < 0) rule = Rule::kDouble;
    }
  }
}

}  // namespace armconv
