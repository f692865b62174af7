#include "numbers.h"

#include <limits>

namespace armconv {
namespace {

// Any byte but 0 is true.
struct Flag {
  uint8_t byte;

  operator bool() const { return byte; }
};

// clang-format off
template <class Body>
void with_elements(Elements x, Body body) {
  switch (x.type) {
    case DataType::kFloat32: return body(reinterpret_cast<float*>(x.data));
    case DataType::kFloat16: return body(reinterpret_cast<Half*>(x.data));
    case DataType::kFloat64: return body(reinterpret_cast<double*>(x.data));
    case DataType::kBool:    return body(reinterpret_cast<Flag*>(x.data));
    case DataType::kInt8:    return body(reinterpret_cast<int8_t*>(x.data));
    case DataType::kInt16:   return body(reinterpret_cast<int16_t*>(x.data));
    case DataType::kInt32:   return body(reinterpret_cast<int32_t*>(x.data));
    case DataType::kInt64:   return body(reinterpret_cast<int64_t*>(x.data));
    case DataType::kUint8:   return body(reinterpret_cast<uint8_t*>(x.data));
    case DataType::kUint16:  return body(reinterpret_cast<uint16_t*>(x.data));
    case DataType::kUint32:  return body(reinterpret_cast<uint32_t*>(x.data));
    default:                 return body(reinterpret_cast<uint64_t*>(x.data));
  }
}
// clang-format on

template <class To, class From>
To convert(From value) {
  if constexpr (std::is_same_v<From, Half>) {
    return convert<To>(float(value));
  } else if constexpr (std::is_same_v<To, Flag>) {
    return {value != 0};
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    if (!(value >= -0x1p63 && value < 0x1p64)) return To(INT64_MIN);
    return value < 0x1p63 ? To(int64_t(value)) : To(uint64_t(value));
  } else {
    return To(value);
  }
}

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double clip(double x, double low, double high) { return std::min(std::max(x, low), high); }

template <class T>
T integer_power(T base, T exponent) {
  uint64_t result = 1, factor = base;
  if constexpr (std::is_signed_v<T>) {
    if (exponent < 0) return base == 1 || base == -1 ? (exponent & 1 ? base : 1) : 0;
  }
  for (; exponent; exponent >>= 1, factor *= factor) result *= exponent & 1 ? factor : 1;
  return T(result);
}

// Results wrap, as NumPy's do.
template <class T>
T evaluate_integer(Function function, T a, T b, T c) {
  const uint64_t x = a, y = b;
  const bool a_is_negative = std::is_signed_v<T> && x >> 63, b_is_negative = std::is_signed_v<T> && y >> 63;
  const bool negates = std::is_signed_v<T> && b == T(-1);
  auto quotient = [&] { return !b ? 0 : negates ? T(0 - x) : a / b; };
  auto remainder = [&] { return !b || negates ? 0 : a % b; };
  auto rounds_down = [&] { return remainder() && a_is_negative != b_is_negative; };
  // clang-format off
  switch (function) {
    case Function::kAbs:        return a_is_negative ? 0 - x : x;
    case Function::kNeg:        return 0 - x;
    case Function::kSign:       return a_is_negative ? T(-1) : a != 0;
    case Function::kNot:        return ~x;
    case Function::kClip:       return std::min(std::max(a, b), c);
    case Function::kAdd:        return x + y;
    case Function::kSub:        return x - y;
    case Function::kMul:        return x * y;
    case Function::kDiv:        return quotient();
    case Function::kFloorDiv:   return quotient() - rounds_down();
    case Function::kMod:        return remainder() + (rounds_down() ? b : 0);
    case Function::kFmod:       return remainder();
    case Function::kPow:        return integer_power(a, b);
    case Function::kMin:        return std::min(a, b);
    case Function::kMax:        return std::max(a, b);
    case Function::kPrelu:      return a_is_negative ? x * y : x;
    case Function::kEqual:      return a == b;
    case Function::kLess:       return a < b;
    case Function::kLessEqual:  return a <= b;
    case Function::kAnd:        return a & b;
    case Function::kOr:         return a | b;
    case Function::kXor:        return a ^ b;
    case Function::kShiftLeft:  return y < 64 ? x << y : 0;
    case Function::kShiftRight: return y < 64 ? a >> y : a_is_negative ? T(-1) : 0;
    case Function::kSelect:     return c ? a : b;
    default:                    return a;
  }
  // clang-format on
}

}  // namespace

Half::Half(double value) {
  const double size = std::fabs(value);
  const int exponent = size >= 0x1p-14 && size < 65520 ? std::ilogb(size) : -14;
  const int finite =
      size < 65520 ? ((exponent + 14) << 10) + int(std::nearbyint(std::ldexp(size, 10 - exponent))) : 0x7c00;
  bits = (std::signbit(value) ? 0x8000 : 0) | (std::isnan(value) ? 0x7e00 : finite);
}

Half::operator float() const {
  const uint32_t exponent = bits >> 10 & 31, fraction = bits & 1023;
  const uint32_t pattern = (exponent == 31 ? 255 : exponent + 112) << 23 | fraction << 13;
  float size = fraction * 0x1p-24f;
  if (exponent) std::memcpy(&size, &pattern, sizeof size);
  return bits & 0x8000 ? -size : size;
}

template <class Wide>
void load_wide(Elements x, Index count, Wide* values) {
  with_elements(x, [&](auto* data) {
    for (Index i = 0; i < count; ++i) values[i] = convert<Wide>(data[i * x.stride]);
  });
}

template <class Wide>
void store_wide(const Wide* values, Index count, Elements y) {
  with_elements(y, [&](auto* data) {
    for (Index i = 0; i < count; ++i) data[i * y.stride] = convert<std::decay_t<decltype(*data)>>(values[i]);
  });
}

template void load_wide(Elements, Index, double*);
template void load_wide(Elements, Index, int64_t*);
template void load_wide(Elements, Index, uint64_t*);
template void store_wide(const double*, Index, Elements);
template void store_wide(const int64_t*, Index, Elements);
template void store_wide(const uint64_t*, Index, Elements);

double evaluate(Function function, double a, double b, double c) {
  // clang-format off
  switch (function) {
    case Function::kAbs:         return std::fabs(a);
    case Function::kNeg:         return -a;
    case Function::kSign:        return a > 0 ? 1 : a < 0 ? -1 : a;
    case Function::kFloor:       return std::floor(a);
    case Function::kCeil:        return std::ceil(a);
    case Function::kRound:       return std::nearbyint(a);
    case Function::kSqrt:        return std::sqrt(a);
    case Function::kExp:         return std::exp(a);
    case Function::kLog:         return std::log(a);
    case Function::kErf:         return std::erf(a);
    case Function::kIsNan:       return std::isnan(a);
    case Function::kSin:         return std::sin(a);
    case Function::kCos:         return std::cos(a);
    case Function::kTan:         return std::tan(a);
    case Function::kAsin:        return std::asin(a);
    case Function::kAcos:        return std::acos(a);
    case Function::kAtan:        return std::atan(a);
    case Function::kSinh:        return std::sinh(a);
    case Function::kCosh:        return std::cosh(a);
    case Function::kTanh:        return std::tanh(a);
    case Function::kAsinh:       return std::asinh(a);
    case Function::kAcosh:       return std::acosh(a);
    case Function::kAtanh:       return std::atanh(a);
    case Function::kClip:        return clip(a, b, c);
    case Function::kLeakyRelu:
    case Function::kPrelu:       return a < 0 ? a * b : a;
    case Function::kElu:         return a < 0 ? b * std::expm1(a) : a;
    case Function::kSigmoid:     return sigmoid(a);
    case Function::kHardSigmoid: return clip(a * b + c, 0, 1);
    case Function::kSilu:        return a * sigmoid(a);
    case Function::kHardSwish:   return a * clip(a / 6 + 0.5, 0, 1);
    case Function::kSoftplus:    return std::max(a, 0.0) + std::log1p(std::exp(-std::fabs(a)));
    case Function::kGelu:        return 0.5 * a * std::erfc(-a * 0.7071067811865476);
    case Function::kGeluTanh:    return a * sigmoid(1.5957691216057308 * (a + 0.044715 * a * a * a));
    case Function::kSquare:      return a * a;
    case Function::kAdd:         return a + b;
    case Function::kSub:         return a - b;
    case Function::kMul:         return a * b;
    case Function::kDiv:         return a / b;
    case Function::kMod:         return a = std::fmod(a, b), a != 0 && (a < 0) != (b < 0) ? a + b : a;
    case Function::kFmod:        return std::fmod(a, b);
    case Function::kPow:         return std::pow(a, b);
    case Function::kMin:         return a < b || std::isnan(a) ? a : b;
    case Function::kMax:         return a > b || std::isnan(a) ? a : b;
    case Function::kAtan2:       return std::atan2(a, b);
    case Function::kEqual:       return a == b;
    case Function::kLess:        return a < b;
    case Function::kLessEqual:   return a <= b;
    case Function::kSelect:      return c != 0 ? a : b;
    default:                     return a;
  }
  // clang-format on
}

int64_t evaluate(Function function, int64_t a, int64_t b, int64_t c) { return evaluate_integer(function, a, b, c); }
uint64_t evaluate(Function function, uint64_t a, uint64_t b, uint64_t c) { return evaluate_integer(function, a, b, c); }

// What masks and index arithmetic use gets a loop of its own, with no switch inside.
template <class Wide>
__attribute__((flatten)) void evaluate_all(Function function, Wide* a, const Wide* b, const Wide* c, Index count) {
  auto loop = [&](Function known) {
    for (Index i = 0; function == known && i < count; ++i) a[i] = evaluate(known, a[i], b[i], c[i]);
    return function == known;
  };
  if (function == Function::kIdentity || loop(Function::kSelect) || loop(Function::kIsNan) || loop(Function::kEqual) ||
      loop(Function::kLess) || loop(Function::kLessEqual) || loop(Function::kAdd) || loop(Function::kMul)) {
    return;
  }
  loop(function);
}

template void evaluate_all(Function, double*, const double*, const double*, Index);
template void evaluate_all(Function, int64_t*, const int64_t*, const int64_t*, Index);
template void evaluate_all(Function, uint64_t*, const uint64_t*, const uint64_t*, Index);

}  // namespace armconv
