// Element-wise functions over rows.
#pragma once

#include "gates.h"
#include "schema.h"
#if !defined(ARMCONV_HALF)
#include "functions.h"
#endif

namespace armconv {
namespace {

using schema::Function;

// Call body(a, b, y, count) for each row, or once if the rows follow each other in memory.
template <class Body>
ALWAYS_INLINE void for_rows(const Pointwise& p, Body body) {
  auto is_flat = [&](const Broadcast& x) { return x.stride == (x.repeats ? 0 : p.columns); };
  const bool flat = is_flat(p.a) && is_flat(p.b) && p.y.stride == p.columns;
  const Index rows = flat ? 1 : p.rows, count = flat ? p.rows * p.columns : p.columns;
#if defined(ARMCONV_X86)  // A masked load waits for any store within the whole vector, so neighbours take turns apart.
  const Index turns = p.y.stride > 0 && p.y.stride < kLanes ? smaller(rows, (kLanes - 1) / p.y.stride + 1) : 1;
#else
  const Index turns = 1;
#endif
  for (Index turn = 0; turn < turns; ++turn) {
    for (Index row = turn; row < rows; row += turns) {
      body(p.a.data + row * p.a.stride, p.b.data + row * p.b.stride, p.y.data + row * p.y.stride, count);
    }
  }
}

template <class F>
bool map_binary(const Pointwise& p, F f) {
  auto with_reader = [](const Broadcast& operand, const Real* x, auto body) INLINED {
    if (operand.repeats) return body([value = splat(lane_at(x))](Index, auto) INLINED { return value; });
    body([x](Index i, auto lanes) INLINED { return lanes.read(x + i); });
  };
  for_rows(p, [&](const Real* a, const Real* b, Real* y, Index count) INLINED {
    with_reader(p.a, a, [&](auto left) INLINED {
      with_reader(p.b, b, [&](auto right) INLINED {
        for_vectors(count,
                    [&](Index i, auto lanes) INLINED { lanes.write(y + i, f(left(i, lanes), right(i, lanes))); });
      });
    });
  });
  return true;
}

template <class F>
bool map_unary(const Pointwise& p, F f) {
  if (p.a.repeats) return false;
  for_rows(p, [&](const Real* a, const Real*, Real* y, Index count) INLINED {
    // Long dependency chains fill the pipelines only when several run side by side.
    constexpr int kChains = 4;
    for (; count >= kChains * kLanes; count -= kChains * kLanes, a += kChains * kLanes, y += kChains * kLanes) {
      Vector results[kChains];
      UNROLL for (int v = 0; v < kChains; ++v) results[v] = f(load(a + v * kLanes));
      UNROLL for (int v = 0; v < kChains; ++v) store(y + v * kLanes, results[v]);
    }
    for_vectors(count, [&](Index i, auto lanes) INLINED { lanes.write(y + i, f(lanes.read(a + i))); });
  });
  return true;
}

#define UNARY(result) map_unary(p, [=](Vector x) INLINED { return Vector(result); })
#define BINARY(result) map_binary(p, [](Vector a, Vector b) INLINED { return Vector(result); })

bool pointwise(const Pointwise& p) {
  const Vector alpha = splat(p.alpha), beta = splat(p.beta), zero{};
  // clang-format off
  switch (Function(p.function)) {
    case Function::kIdentity:    return BINARY((void(b), a));
    case Function::kAbs:         return UNARY(magnitude(x));
    case Function::kNeg:         return UNARY(-x);
    case Function::kSquare:      return UNARY(x * x);
    case Function::kClip:        return UNARY(at_most(at_least(x, alpha), beta));
    case Function::kLeakyRelu:   return UNARY(x < zero ? x * alpha : x);
    case Function::kSilu:        return UNARY(gated(x, x));
    case Function::kHardSigmoid: return UNARY(clamp(x * alpha + beta, 0.f, 1.f));
    case Function::kHardSwish:   return UNARY(x * clamp(x * splat(1.f / 6) + splat(0.5f), 0.f, 1.f));
    case Function::kAdd:         return BINARY(a + b);
    case Function::kSub:         return BINARY(a - b);
    case Function::kMul:         return BINARY(a * b);
    case Function::kDiv:         return BINARY(a / b);
    case Function::kMin:         return BINARY(minimum(a, b));
    case Function::kMax:         return BINARY(maximum(a, b));
    case Function::kPrelu:       return BINARY(a < Vector{} ? a * b : a);
#if !defined(ARMCONV_HALF)
    case Function::kSqrt:        return UNARY(square_root(x));
    case Function::kExp:         return UNARY(exponential(x));
    case Function::kErf:         return UNARY(error_function(x));
    case Function::kTanh:        return UNARY(hyperbolic_tangent(x));
    case Function::kElu:         return UNARY(x < zero ? alpha * exponential_minus_one(clamp(x, -88.f, 0.f)) : x);
    case Function::kSigmoid:     return UNARY(logistic(x));
    case Function::kGelu:        return UNARY(gelu(x));
    case Function::kGeluTanh:    return UNARY(gated(x, x * (1.59576912f + 0.0713548163f * x * x)));
#endif
    default:                     return false;
  }
  // clang-format on
}

#undef UNARY
#undef BINARY

}  // namespace
}  // namespace armconv
