// Whether an output equals the expected one, by the rules of `armconv run --expect`.
#pragma once

#include <optional>
#include <string>

#include "array.h"

namespace runner {

// A value passes if |got - expected| <= atol + rtol * |expected|. Without an `atol`, integers must be exact, and floats
// within a small share of the largest expected value. An infinity passes only against itself. NaN never does, unless
// `equal_nan` is set and both have it.
struct Tolerance {
  std::optional<double> atol;
  double rtol = 0;
  bool equal_nan = false;
};

struct Verdict {
  bool passed;
  std::string detail;
};

// A quantised output is dequantised if floats are expected of it.
Verdict compare(const armconv_tensor& port, const Array& got, const Array& expected, const Tolerance& tolerance);

}  // namespace runner
