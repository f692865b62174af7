// Element-wise integer kernels, those that finish sums, and pooling.
#pragma once

#include "gates.h"
#include "int8_rounding.h"

namespace armconv {
namespace {

ALWAYS_INLINE Row read_row(const int32_t* values) {
  Row row;
  UNROLL for (int v = 0; v < kVectors; ++v) row.v[v] = read<Bits>(values + v * kLanes);
  return row;
}

void requantize(const Sums& sums, Rule rule, const Factors& factors, const Narrowing& narrowing) {
  const Narrower narrow(narrowing);
  const Sums s = sums;
  with_rule(rule, factors, [&](const auto& scale) INLINED {
    const int32_t* values = s.values;
    std::byte* const* y = s.y;
    auto two_rows = [&]() INLINED { return narrow(scale(read_row(values)), scale(read_row(values + kPanel))); };
    auto pairs = [&](Index columns) INLINED {
      for (std::byte* const* end = y + (s.rows & ~1); y != end; y += 2, values += 2 * kPanel) {
        const TwoRows rows = two_rows();
        std::byte *first = y[0], *second = y[1];
        write_bytes(first + s.shift, rows.first, columns), write_bytes(second + s.shift, rows.second, columns);
      }
    };
    s.columns == kPanel ? pairs(kPanel) : pairs(s.columns);
    if (s.rows & 1) write_bytes(*y + s.shift, two_rows().first, s.columns);
  });
}

constexpr Index kSpan = 2 * kPanel;

// y[i] = narrow(compute(x...)[i]) for whole spans, where `compute` reads a panel's width from each pointer.
template <class Compute, class... T>
ALWAYS_INLINE void narrow_spans(int8_t* y, Index count, const Narrowing& narrowing, Compute compute, const T*... x) {
  const Narrower narrow(narrowing);
  for (const int8_t* end = y + count; y != end; y += kSpan, ((x += kSpan), ...)) {
    const TwoRows rows = narrow(compute(x...), compute((x + kPanel)...));
    write(y, rows.first), write(y + kPanel, rows.second);
  }
}

// Call body(y, count, x...) on whole spans, the last of which may be a padded copy.
template <class Body, class... T>
ALWAYS_INLINE void in_whole_spans(int8_t* y, Index count, Body body, const T*... x) {
  const Index whole = count & -kSpan, rest = count - whole;
  if (whole) body(y, whole, x...);
  if (!rest) return;
  auto padded = [&](auto* from) INLINED {
    struct {
      std::decay_t<decltype(*from)> values[kSpan];
    } copy{};
    __builtin_memcpy(copy.values, from + whole, rest * sizeof *from);
    return copy;
  };
  int8_t last[kSpan];
  [&](const auto&... copies) INLINED { body(last, kSpan, copies.values...); }(padded(x)...);
  __builtin_memcpy(y + whole, last, rest);
}

// The product of the `double` rule, for an operand of a sum.
ALWAYS_INLINE Row term(Row x, const Addend& addend) {
  if (addend.exponent == 0) {  // Exactly one half, or negligible.
    UNROLL for (Bits& v : x.v) v = addend.fraction ? v * (1 << 19) : Bits{};
  } else {
    const DoubleSmall rule{{Bits{} + addend.fraction, Bits{} + addend.exponent}};
    UNROLL for (Bits& v : x.v) v = rule(v * (1 << 20));
  }
  return x;
}

__attribute__((noinline)) void arithmetic_spans(const Arithmetic& op, const int8_t* a, const int8_t* b, int8_t* y,
                                                Index count) {
  const Addend left = op.a, right = op.b;
  const auto operation = op.operation;
  auto run = [&](auto combine) INLINED {
    auto compute = [&](const int8_t* p, const int8_t* q)
                       INLINED { return combine(centered(read<Bytes>(p), left), centered(read<Bytes>(q), right)); };
    narrow_spans(y, count, op.narrowing, compute, a, b);
  };
  if (op.rule == Rule::kHalfEven && operation != Arithmetic::kMultiply) {
    const float right_factor = operation == Arithmetic::kAdd ? right.factor : -right.factor;
    return run([&](Row p, const Row& q) INLINED {
      UNROLL for (int v = 0; v < kVectors; ++v) {
        p.v[v] = round_half_even(to_float(p.v[v]) * left.factor + to_float(q.v[v]) * right_factor);
      }
      return p;
    });
  }
  with_rule(op.rule, op.factors, [&](const auto& scale) INLINED {
    run([&](Row p, Row q) INLINED {
      if (operation == Arithmetic::kMultiply) {
        UNROLL for (int v = 0; v < kVectors; ++v) p.v[v] *= q.v[v];
        return scale(p);
      }
      p = term(p, left), q = term(q, right);
      UNROLL for (int v = 0; v < kVectors; ++v) p.v[v] =
          operation == Arithmetic::kAdd ? p.v[v] + q.v[v] : p.v[v] - q.v[v];
      return scale(p);
    });
  });
}

void arithmetic(const Arithmetic& op, const int8_t* a, const int8_t* b, int8_t* y, Index count) {
  in_whole_spans(
      y, count, [&](int8_t* to, Index size, auto*... from) { arithmetic_spans(op, from..., to, size); }, a, b);
}

__attribute__((noinline)) void quantize_spans(const float* x, int8_t* y, Index count, float scale, bool half_away,
                                              const Narrowing& narrowing) {
  auto run = [&](auto to_steps) INLINED {
    auto compute = [=](const float* from) INLINED {
      Row row;
      UNROLL for (int v = 0; v < kVectors; ++v) row.v[v] = to_steps(load(from + v * kLanes));
      return row;
    };
    narrow_spans(y, count, narrowing, compute, x);
  };
#if defined(ARMCONV_X86)
  // The product with the reciprocal, corrected by its remainder, is the exact quotient (Brisebarre, Muller and Raina).
  if (!half_away && scale > 0x1p-80f && scale < 0x1p80f) {
    return run([limit = scale * 0x1p15f, divisor = splat(scale), inverse = splat(1 / scale)](Vector v) INLINED {
      const Vector dividend = clamp(v, -limit, limit), guess = dividend * inverse;
      return round_half_even(times_plus(times_plus(-guess, divisor, dividend), inverse, guess), true);
    });
  }
#endif
  run([=](Vector v) INLINED { return half_away ? round_half_away(v / scale) : round_half_even(v / scale); });
}

void quantize(const float* x, int8_t* y, Index count, float scale, bool half_away, const Narrowing& narrowing) {
  auto body = [&](int8_t* to, Index size, const float* from) {
    quantize_spans(from, to, size, scale, half_away, narrowing);
  };
  in_whole_spans(y, count, body, x);
}

void round_blocks(const float* x, Index block, const BlockFormat& format, int8_t* rounded, RoundedChunk* chunks) {
  Narrowing plain{};
  plain.low = INT8_MIN, plain.high = INT8_MAX;
  const Narrower narrow(plain);
  for (const float* end = x + format.depth; x != end;) {
    Bits largest{};  // Magnitudes are ordered as their bits are, with NaN on top.
    auto larger_bits = [](Bits a, Bits b) INLINED { return a > b ? a : b; };
    for (Index i = 0; i < block; i += kLanes) largest = larger_bits(largest, Bits(magnitude(load(x + i))));
    const Vector top = across_lanes(Vector(largest),
                                    [&](Vector a, Vector b) INLINED { return Vector(larger_bits(Bits(a), Bits(b))); });
    const float step = top[0] / 127;
    const Vector divisor = splat(step == 0 ? kInfinity : step);
    for (const float* block_end = x + block; x != block_end; ++chunks) {
      Bits total{};
      for (const float* chunk_end = x + format.chunk; x != chunk_end; x += kPanel, rounded += kPanel) {
        Row row;
        UNROLL for (int v = 0; v < kVectors; ++v) {
          total += row.v[v] = round_half_even(clamp(load(x + v * kLanes) / divisor, -127, 127));
        }
        write(rounded, narrow(row, row).first);
      }
      const Vector sum = across_lanes(to_float(total), [](Vector a, Vector b) INLINED { return a + b; });
      *chunks = {step + 0 * step, -sum[0]};  // An infinite step becomes NaN.
    }
  }
}

void dequantize(const int8_t* x, float* y, Index count, float scale, ByteFormat format) {
  Index i = 0;
  for (; i + kPanel <= count; i += kPanel) {
    const Row row = centered(read<Bytes>(x + i), format);
    UNROLL for (int v = 0; v < kVectors; ++v) store(y + i + v * kLanes, to_float(row.v[v]) * scale);
  }
  for (; i < count; ++i) y[i] = float(int8_t(x[i] ^ format.flip) - format.zero_point) * scale;
}

// The range includes zero, which is what the missing lanes of a partial vector hold.
void extend_range(const float* x, Index count, Clamp& range) {
  Vector low[2]{splat(range.low), splat(range.low)}, high[2]{splat(range.high), splat(range.high)};
  Bits unordered{};
  auto include = [&](int chain, Vector v) INLINED {
    low[chain] = at_most(low[chain], v), high[chain] = at_least(high[chain], v), unordered |= v != v;
  };
  for (; count >= 2 * kLanes; count -= 2 * kLanes, x += 2 * kLanes) include(0, load(x)), include(1, load(x + kLanes));
  for_vectors(count, [&](Index i, auto lanes) INLINED { include(0, lanes.read(x + i)); });
  auto lowest = [](Vector a, Vector b) INLINED { return minimum(a, b); };
  auto highest = [](Vector a, Vector b) INLINED { return maximum(a, b); };
  range = {across_lanes(lowest(low[0], Vector(Bits(low[1]) | unordered)), lowest)[0],
           across_lanes(highest(high[0], Vector(Bits(high[1]) | unordered)), highest)[0]};
}

void look_up(const uint8_t* x, uint8_t* y, Index count, const uint8_t* table) {
  Index i = 0;
#if defined(ARMCONV_X86)
  typedef uint8_t Keys __attribute__((vector_size(sizeof(Packed))));
  for (; i + Index(sizeof(Keys)) <= count; i += sizeof(Keys)) {
    // A shuffle gives zero for an index with its top bit set, so each serves one sixteenth of the table.
    Keys keys = read<Keys>(x + i);
    Packed values{};
    UNROLL for (int part = 0; part < 16; ++part, keys -= 16) {
      const Packed index = ARMCONV_X86(adds_epu8)(Packed(keys), Packed(Keys{} + 0x70));
      values |= ARMCONV_X86(shuffle_epi8)(repeated_sixteen(table + 16 * part), index);
      asm("" : "+v"(keys), "+v"(values));  // Or the compiler makes sixteen constants, and spills.
    }
    write(y + i, values);
  }
#elif defined(ARMCONV_NEON)
  const uint8x16x4_t first = vld1q_u8_x4(table), second = vld1q_u8_x4(table + 64), third = vld1q_u8_x4(table + 128),
                     fourth = vld1q_u8_x4(table + 192);
  for (; i + 16 <= count; i += 16) {
    const uint8x16_t keys = vld1q_u8(x + i), low = vqtbx4q_u8(vqtbl4q_u8(first, keys), second, keys ^ 64);
    vst1q_u8(y + i, vqtbx4q_u8(vqtbx4q_u8(low, third, keys ^ 128), fourth, keys ^ 192));
  }
#endif
  for (; i < count; ++i) y[i] = table[x[i]];
}

template <class Body>
ALWAYS_INLINE void for_cells(const Cells& c, Body body) {
  for (Index row = 0; row < c.rows; ++row) {
    for (Index column = 0; column < c.columns; ++column) body(c.first + row * c.row_stride + column * c.column_stride);
  }
}

template <class T>
void max_pool(const Cells& cells) {
  const Cells c = cells;
  auto pool = [&](Index channel, auto best) INLINED {
    best += T(std::is_signed_v<T> ? INT8_MIN : 0);
    for_cells(c, [&](const std::byte* cell) INLINED {
      const auto x = read<decltype(best)>(cell + channel);
      best = x > best ? x : best;
    });
    write(static_cast<T*>(c.y) + channel, best);
  };
  typedef T Wide __attribute__((vector_size(smaller(4 * kLanes, 32))));
  typedef T Narrow __attribute__((vector_size(8)));
  Index channel = 0;
  for (; channel + Index(sizeof(Wide)) <= c.channels; channel += sizeof(Wide)) pool(channel, Wide{});
  for (; channel + Index(sizeof(Narrow)) <= c.channels; channel += sizeof(Narrow)) pool(channel, Narrow{});
  for (; channel < c.channels; ++channel) pool(channel, T{});
}

template <class T>
void sum_pool(const Cells& cells) {
  const Cells c = cells;
  uint32_t* __restrict y = static_cast<uint32_t*>(c.y);
  __builtin_memset(y, 0, c.channels * sizeof *y);
  for_cells(c, [&](const std::byte* cell) INLINED {
    for (Index i = 0; i < c.channels; ++i) y[i] += reinterpret_cast<const T*>(cell)[i];
  });
}

}  // namespace
}  // namespace armconv
