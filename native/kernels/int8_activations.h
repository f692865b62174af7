// Float arithmetic that starts from sums or ends in bytes.
#pragma once

#include "functions.h"
#include "int8_rounding.h"

namespace armconv {
namespace {

struct FloatRow {
  Vector v[kVectors];

  ALWAYS_INLINE explicit FloatRow(const float* x) {
    UNROLL for (int i = 0; i < kVectors; ++i) v[i] = load(x + i * kLanes);
  }

  ALWAYS_INLINE FloatRow(const float* x, Index count) {
    UNROLL for (int i = 0; i < kVectors; ++i, count -= kLanes) {
      v[i] = count >= kLanes ? load(x + i * kLanes) : count > 0 ? Part{int(count)}.read(x + i * kLanes) : Vector{};
    }
  }

  // Compilers would repeat these products for every row.
  ALWAYS_INLINE FloatRow operator*(FloatRow other) const {
    UNROLL for (int i = 0; i < kVectors; ++i) other.v[i] *= v[i];
    return other;
  }

  ALWAYS_INLINE FloatRow operator*(float factor) const {
    FloatRow result = *this;
    UNROLL for (Vector& x : result.v) x *= factor;
    return result;
  }
};

// Two rows of a panel. Each operation is done on all its vectors before the next begins, or else the CPU's queue fills
// with the long chain of one.
struct TwoFloatRows {
  Vector v[2 * kVectors];

  // v = operation(v, its index), and likewise its index in a row.
  template <class Operation>
  ALWAYS_INLINE void then(Operation operation) {
    UNROLL for (int i = 0; i < 2 * kVectors; ++i) {
      Vector result = operation(v[i], i, i % kVectors);
#if defined(ARMCONV_X86)
      asm volatile("" : "+v"(result));
#elif defined(ARMCONV_NEON)
      asm volatile("" : "+w"(result));
#endif
      v[i] = result;
    }
  }
};

#define THEN(rows, result)                                                                      \
  rows.then([&]([[maybe_unused]] Vector x, [[maybe_unused]] int i, [[maybe_unused]] int column) \
                INLINED { return Vector(result); })

// 1 + 2^x, as in gates.h.
ALWAYS_INLINE TwoFloatRows one_plus_power_of_two(TwoFloatRows rest) {
  TwoFloatRows whole = rest, result = rest;
  THEN(rest, clamp(x, -kExponentBias, kExponentBias + 1));
  THEN(whole, rest.v[i] + kExponentRounder);
  THEN(result, whole.v[i] - kExponentRounder);
  THEN(rest, x - result.v[i]);
  THEN(result, splat(kPowerOfTwo[0]));
  UNROLL for (int term = 1; term < kPowerTerms; ++term)
      THEN(result, times_plus(x, rest.v[i], splat(kPowerOfTwo[term])));
  THEN(result, times_plus(x, Vector(UnsignedBits(whole.v[i]) << kFractionBits), splat(1)));
  return result;
}

constexpr float kRoughSlope = 0.02806815f;

// 1 + exp(-x * slopes / kRoughSlope), by the 16th power of a quartic. That moves a SiLU by at most 7e-6, which a byte
// seldom shows.
ALWAYS_INLINE TwoFloatRows rough_one_over_sigmoid(TwoFloatRows line, const FloatRow& slopes) {
  TwoFloatRows result = line;
  THEN(line, times_plus(x, slopes.v[column], splat(-0.46323204f)));
  THEN(line, at_most(x, splat(0.1f)));  // Beyond, the quartic would rise again.
  THEN(result, times_plus(line.v[i], line.v[i], splat(0.59605217f)));
  THEN(line, times_plus(x, splat(-0.7246205f), splat(0.0072008083f)));
  THEN(result, times_plus(x, x, line.v[i]));
  UNROLL for (int squaring = 0; squaring < 3; ++squaring) THEN(result, x * x);
  THEN(result, times_plus(x, x, splat(1)));
  return result;
}

// Call finish(row, sums, prepare(sums)) on every two rows. Preparing runs ahead, so that it overlaps the divisions of
// earlier rows.
template <class Prepare, class Finish>
ALWAYS_INLINE void for_row_pairs(const Sums& s, Prepare prepare, Finish finish) {
  auto floats = [&](Index row) INLINED {
    TwoFloatRows t{};
    THEN(t, to_float(read<Bits>(s.values + row * kPanel + i * kLanes)));
    return t;
  };
  if constexpr (std::is_null_pointer_v<Prepare>) {
    for (Index row = 0; row < s.rows; row += 2) finish(row, floats(row), TwoFloatRows{});
  } else {
    constexpr Index kLead = 4;
    TwoFloatRows prepared[kLead / 2];
    for (Index row = -kLead; row < s.rows; row += 2) {
      TwoFloatRows& slot = prepared[size_t(row) % kLead / 2];
      if (row >= 0) finish(row, floats(row), slot);
      if (row + kLead < s.rows) slot = prepare(floats(row + kLead));
    }
  }
}

#define CURVE(result) [&](TwoFloatRows& t, [[maybe_unused]] const TwoFloatRows& prepared) INLINED { THEN(t, result); }

ALWAYS_INLINE Vector hard_sigmoid(Vector x, Vector slope) { return clamp(times_plus(x, slope, splat(0.5f)), 0.f, 1.f); }

void activate(const Sums& sums, const Activation& activation, const ActivationPanel& panel) {
  const Sums s = sums;
  const float alpha = activation.alpha, beta = activation.beta;
  const bool fits = activation.fits_int32;
  const FloatRow scales(panel.scales), gains(panel.gains);
  const Narrower narrow(activation.narrowing);
  auto run = [&](auto prepare, auto to_steps) INLINED {
    for_row_pairs(s, prepare, [&](Index row, TwoFloatRows t, const TwoFloatRows& prepared) INLINED {
      to_steps(t, prepared);
      Row steps[2];
      UNROLL for (int i = 0; i < 2 * kVectors; ++i) steps[i / kVectors].v[i % kVectors] = round_half_even(t.v[i], fits);
      const TwoRows bytes = narrow(steps[0], steps[1]);
      write_bytes(s.y[row] + s.shift, bytes.first, s.columns);
      if (row + 1 < s.rows) write_bytes(s.y[row + 1] + s.shift, bytes.second, s.columns);
    });
  };
  const FloatRow both = scales * gains,
                 slopes = scales * (activation.curve == Activation::kSilu ? kRoughSlope : 1.f / 6);
  auto leaky = [&](Vector x) INLINED { return x < 0.f ? x * alpha : x; };
  switch (activation.curve) {
    case Activation::kClip:
      return run(nullptr, CURVE(clamp(x * scales.v[column], alpha, beta) * gains.v[column]));
    case Activation::kLeakyRelu:
      return run(nullptr, CURVE(leaky(x * scales.v[column]) * gains.v[column]));
    case Activation::kGelu:
      return run(nullptr, CURVE(gelu(x * scales.v[column]) * gains.v[column]));
    case Activation::kHardSwish:
      return run(nullptr, CURVE(x * both.v[column] * hard_sigmoid(x, slopes.v[column])));
    case Activation::kSilu:
      return run([&](const TwoFloatRows& t) INLINED { return rough_one_over_sigmoid(t, slopes); },
                 CURVE(x * both.v[column] / prepared.v[i]));
  }
}

// Panels are written down their columns, which the prefetchers of x86 do not follow. The next one then finds its line.
ALWAYS_INLINE void fetch_next_line([[maybe_unused]] const void* p) {
#if defined(ARMCONV_X86)
  __builtin_prefetch(bytes_after(p, 64), 1);
#endif
}

__attribute__((noinline)) void write_part(float* y, Vector v, Index count) { Part{int(count)}.write(y, v); }

void to_floats(const Sums& sums, const Dequantizing& how) {
  const Sums s = sums;
  const FloatRow scales = FloatRow(how.scales, s.columns) * how.scale, bias(how.bias, s.columns);
  const FloatRow exponent_scales = scales * -kLog2E, exponent_bias = bias * -kLog2E;
  auto real = [&](Vector x, int column) INLINED { return times_plus(x, scales.v[column], bias.v[column]); };
  auto run = [&](auto prepare, auto curve) INLINED {
    for_row_pairs(s, prepare, [&](Index row, TwoFloatRows t, const TwoFloatRows& prepared) INLINED {
      curve(t, prepared);
      // The second row is written first, so that a last row that is alone replaces it.
      auto target = [&](Index i) INLINED { return reinterpret_cast<float*>(s.y[i] + s.shift); };
      float* const y[2]{target(row), target(smaller(row + 1, s.rows - 1))};
      fetch_next_line(y[0]), fetch_next_line(y[1]);
      auto write_rows = [&](Index columns) INLINED {
        UNROLL for (int i = 2 * kVectors - 1; i >= 0; --i) {
          const Index column = i % kVectors * kLanes;
          if (column + kLanes <= columns) {
            store(y[i / kVectors] + column, t.v[i]);
          } else if (column < columns) {
            write_part(y[i / kVectors] + column, t.v[i], columns - column);
          }
        }
      };
      s.columns == kPanel       ? write_rows(kPanel)
      : s.columns == kPanel / 2 ? write_rows(kPanel / 2)
                                : write_rows(s.columns);
    });
  };
  auto divisors = [&](TwoFloatRows t) INLINED {
    THEN(t, times_plus(x, exponent_scales.v[column], exponent_bias.v[column]));
    return one_plus_power_of_two(t);
  };
  switch (how.curve) {
    case Dequantizing::kNone:
      return run(nullptr, CURVE(x * scales.v[column] + bias.v[column]));
    case Dequantizing::kHardSwish:
      return run(nullptr, CURVE(real(x, column) * hard_sigmoid(real(x, column), splat(1.f / 6))));
    case Dequantizing::kSilu:
      return run(divisors, CURVE(real(x, column) / prepared.v[i]));
  }
}

#undef CURVE
#undef THEN

void quantize_product(const ScaledRows& rows, const Narrowing& narrowing) {
  const ScaledRows r = rows;
  const Narrower narrow(narrowing);
  for (Index start = 0; start < r.columns; start += kPanel) {
    const Index column = smaller(start, r.columns - kPanel);  // The last panel overlaps the one before.
    const FloatRow first(r.first + column), second(r.second + column);
    auto row = [&](Index i) INLINED {
      const FloatRow x(r.x.data + i * r.x.stride + column);
      Row result;
      UNROLL for (int v = 0; v < kVectors; ++v) { result.v[v] = round_half_even(x.v[v] * (first.v[v] * second.v[v])); }
      return result;
    };
    for (Index i = 0; i < r.rows; i += 2) {
      const Index next = smaller(i + 1, r.rows - 1);
      const TwoRows bytes = narrow(row(i), row(next));
      write(r.y.data + i * r.y.stride + column, bytes.first),
          write(r.y.data + next * r.y.stride + column, bytes.second);
    }
  }
}

}  // namespace
}  // namespace armconv
