// Loads and stores of several adjacent vectors, and those that move their pointer on. 64-bit NEON has instructions for
// them, which compilers seldom find by themselves.
#pragma once

#include "vector.h"

namespace armconv {
namespace {

#if (defined(ARMCONV_NEON) || defined(ARMCONV_NEON16)) && (defined(__clang__) || __GNUC__ >= 12)
#define ARMCONV_SPELLS_TRANSFERS
constexpr bool kMovesPairs = true;
#else
constexpr bool kMovesPairs = false;
#endif

// What an instruction reads or writes, for the compiler to order it by.
template <int Count>
struct __attribute__((may_alias)) Span {
  Real values[Count * kLanes];
};

// Into any registers, as sums need them. Each call loads anew, which is cheaper than copying one vector at a time.
template <int Count>
ALWAYS_INLINE void load_vectors(Vector (&v)[Count], const Real* p) {
#if !defined(ARMCONV_SPELLS_TRANSFERS)
  UNROLL for (int i = 0; i < Count; ++i) v[i] = load(p + i * kLanes);
#else
  for_lanes<Count>([&](auto number) INLINED {
    constexpr int kAt = decltype(number)::value;
    if constexpr (kAt == Count / 2 * 2) {
      v[kAt] = load(p + kAt * kLanes);
    } else if constexpr (kAt % 2 == 0) {
      Vector first, second;
      asm volatile("ldp %q0, %q1, [%2, %c3]"
                   : "=w"(first), "=w"(second)
                   : "r"(p), "i"(kAt * sizeof(Vector)), "Q"(*reinterpret_cast<const Span<Count>*>(p)));
      v[kAt] = first, v[kAt + 1] = second;
    }
  });
#endif
}

template <int Count>
ALWAYS_INLINE void store_vectors(Real* p, const Vector (&v)[Count]) {
#if !defined(ARMCONV_SPELLS_TRANSFERS) || defined(__clang__)  // Clang pairs them by itself.
  UNROLL for (int i = 0; i < Count; ++i) store(p + i * kLanes, v[i]);
#else
  for_lanes<Count>([&](auto number) INLINED {
    constexpr int kAt = decltype(number)::value;
    if constexpr (kAt == Count / 2 * 2) {
      store(p + kAt * kLanes, v[kAt]);
    } else if constexpr (kAt % 2 == 0) {
      const Vector first = v[kAt], second = v[kAt + 1];
      asm("stp %q1, %q2, [%3, %c4]"
          : "+Q"(*reinterpret_cast<Span<Count>*>(p))
          : "w"(first), "w"(second), "r"(p), "i"(kAt * sizeof(Vector)));
    }
  });
#endif
}

// For factors, which are used at once. The pointer may end up outside its array.
template <int Count>
ALWAYS_INLINE void load_and_advance(Vector (&v)[Count], const Real*& p, Index bytes = Count * kLanes * sizeof(Real)) {
#if defined(ARMCONV_SPELLS_TRANSFERS)
  const auto& read = *reinterpret_cast<const Span<Count>*>(p);
  auto unpack = [&](const auto& all) INLINED { UNROLL for (int i = 0; i < Count; ++i) v[i] = Vector(all.val[i]); };
  if constexpr (Count == 1) {
    asm("ld1 {%0.16b}, [%1], %2" : "=w"(v[0]), "+r"(p) : "r"(bytes), "Q"(read));
#if defined(__clang__)  // Its assembly takes no list of registers, but it joins such a load and the addition.
  } else {
    const auto* from = reinterpret_cast<const uint8_t*>(p);
    if constexpr (Count == 2) unpack(vld1q_u8_x2(from));
    if constexpr (Count == 3) unpack(vld1q_u8_x3(from));
    if constexpr (Count == 4) unpack(vld1q_u8_x4(from));
    p = reinterpret_cast<const Real*>(from + bytes);
    asm("" : "+r"(p));
  }
#else
  } else if constexpr (Count == 2) {
    uint8x16x2_t all;
    asm("ld1 {%S0.16b - %T0.16b}, [%1], %2" : "=w"(all), "+r"(p) : "r"(bytes), "Q"(read));
    unpack(all);
  } else if constexpr (Count == 3) {
    uint8x16x3_t all;
    asm("ld1 {%S0.16b - %U0.16b}, [%1], %2" : "=w"(all), "+r"(p) : "r"(bytes), "Q"(read));
    unpack(all);
  } else {
    uint8x16x4_t all;
    asm("ld1 {%S0.16b - %V0.16b}, [%1], %2" : "=w"(all), "+r"(p) : "r"(bytes), "Q"(read));
    unpack(all);
  }
#endif
#else
  UNROLL for (int i = 0; i < Count; ++i) v[i] = load(p + i * kLanes);
  p = bytes_after(p, bytes);
#endif
}

ALWAYS_INLINE void store_and_advance(Real*& p, Vector v, Index bytes) {
#if defined(ARMCONV_SPELLS_TRANSFERS)
  auto& written = *reinterpret_cast<Span<1>*>(p);
  static_assert(sizeof written == sizeof v);  // Clang also needs the type completed.
  asm("st1 {%2.16b}, [%1], %3" : "=Q"(written), "+r"(p) : "w"(v), "r"(bytes));
#else
  asm("" : "+r"(p));  // Or the compiler keeps every address, on the stack.
  store(p, v), p = bytes_after(p, bytes);
#endif
}

}  // namespace
}  // namespace armconv
