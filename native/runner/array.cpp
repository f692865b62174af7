#include "array.h"

#include <cmath>
#include <cstdio>
#include <cstring>
#include <limits>
#include <tuple>

namespace runner {
namespace {

// In the order of armconv_type. A float16 is given by its bits.
using Storage =
    std::tuple<float, uint16_t, double, bool, int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t>;

// Call body(T{}) with the type that stores an element.
template <class Body>
void with_storage(armconv_type type, Body body) {
  int index = 0;
  std::apply([&](auto... zero) { ((index++ == type ? body(zero) : void()), ...); }, Storage{});
}

float from_half(uint16_t bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  const float special = fraction ? NAN : INFINITY;
  const float finite = exponent ? std::ldexp(fraction + 1024.f, exponent - 25) : std::ldexp(float(fraction), -24);
  return (bits >> 15 ? -1 : 1) * (exponent == 31 ? special : finite);
}

}  // namespace

Array Array::zeros(armconv_type type, const Shape& shape) {
  size_t bytes = kElementTypes[type].bytes;
  for (int64_t size : shape) bytes *= size_t(size);
  return {type, shape, std::vector<std::byte>(bytes)};
}

Array Array::copy_of(armconv_type type, const armconv_array& array) {
  const auto* data = static_cast<const std::byte*>(array.data);
  return {type, Shape(array.shape, array.shape + array.rank), {data, data + array.bytes}};
}

long double Array::operator[](size_t index) const {
  if (type == ARMCONV_BOOL) return data[index] != std::byte{0};
  long double result = 0;
  with_storage(type, [&](auto value) {
    std::memcpy(&value, &data[index * sizeof value], sizeof value);
    result = value;
  });
  return type == ARMCONV_FLOAT16 ? from_half(uint16_t(result)) : result;
}

std::optional<Array> Array::converted(armconv_type other) const {
  if (other == type) return *this;
  if (other == ARMCONV_FLOAT16 || (is_float() && kElementTypes[other].kind != 'f')) return {};
  Array result{other, shape, std::vector<std::byte>(size() * kElementTypes[other].bytes)};
  bool is_exact = true;
  with_storage(other, [&](auto value) {
    using Limits = std::numeric_limits<decltype(value)>;
    // Exact also where a long double is only a double.
    constexpr auto kLeast = static_cast<long double>(Limits::lowest()),
                   kBeyond = static_cast<long double>(Limits::max()) + 1;
    for (size_t i = 0; i < size() && is_exact; ++i) {
      const long double wide = (*this)[i];
      if (is_float() || (wide >= kLeast && wide < kBeyond)) value = decltype(value)(wide);
      is_exact = is_float() ? std::isfinite(double(value)) == std::isfinite(wide) : value == wide;
      std::memcpy(&result.data[i * sizeof value], &value, sizeof value);
    }
  });
  return is_exact ? std::optional(result) : std::nullopt;
}

std::string text_of(const Shape& shape) {
  std::string text;
  for (int64_t size : shape) text += (text.empty() ? "" : ", ") + (size < 0 ? "?" : std::to_string(size));
  return "[" + text + "]";
}

std::string text_of(armconv_type type, const Shape& shape) { return kElementTypes[type].name + text_of(shape); }

std::string text_of(long double value, int digits) {
  char text[48];
  std::snprintf(text, sizeof text, "%.*Lg", digits, value);
  return text;
}

}  // namespace runner
