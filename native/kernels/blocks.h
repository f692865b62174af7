// Products with weights of 4 or 8 bits that stay packed: what the kernels on floats and on bytes share.
#pragma once

#include "vector.h"

namespace armconv {
namespace {

constexpr int kBlockVectors = kBlockColumns / kLanes;
constexpr Index kGroupBytes = 4 * kBlockColumns, kBiasBytes = sizeof(float) * kBlockColumns;

ALWAYS_INLINE Bits load_bits(const std::byte* p) {
  Bits bits;
  __builtin_memcpy(&bits, p, sizeof bits);
  return bits;
}

template <int CodeBits, int Quad>
ALWAYS_INLINE Bits quad_of_codes(const std::byte* p) {
  typedef uint8_t Octets __attribute__((vector_size(4 * kLanes)));
  if constexpr (CodeBits == 8) return load_bits(p + Quad * kGroupBytes);
  const Octets both = Octets(load_bits(p + Quad / 2 * kGroupBytes));
  return Bits(Quad % 2 ? both >> 4 : both & 15);
}

ALWAYS_INLINE Index chunk_bytes(const BlockFormat& format) {
  return (format.scale_bytes + format.zero_point_bytes + format.chunk * format.bits / 8) * kBlockColumns;
}

// A float for each column, which is stored whole or as its upper half.
struct Columns {
  ALWAYS_INLINE Columns(const std::byte*& p, Index element_bytes, float otherwise) {
    UNROLL for (int i = 0; i < kBlockVectors; ++i) {
      v[i] = element_bytes == 2   ? upper_halves(p + 2 * i * kLanes)
             : element_bytes == 4 ? Vector(load_bits(p + 4 * i * kLanes))
                                  : splat(otherwise);
    }
    p += element_bytes * kBlockColumns;
  }

  Vector v[kBlockVectors];
};

template <int MR>
ALWAYS_INLINE void start_block_tile(Vector (&sums)[MR][kBlockVectors], const std::byte* panel) {
  const Columns bias(panel, sizeof(float), 0);
  UNROLL for (int i = 0; i < MR * kBlockVectors; ++i) sums[i / kBlockVectors][i % kBlockVectors] =
      bias.v[i % kBlockVectors];
}

template <int MR>
ALWAYS_INLINE void store_block_tile(const BlockProduct& p, Index row, Index column, Vector (&sums)[MR][kBlockVectors]) {
  float spilled[MR][kBlockColumns];
  UNROLL for (int i = 0; i < MR * kBlockVectors; ++i)
      store(spilled[i / kBlockVectors] + i % kBlockVectors * kLanes, sums[i / kBlockVectors][i % kBlockVectors]);
  NO_UNROLL for (int m = 0; m < MR; ++m) {
    float* y = p.y.data + (row + m) * p.y.stride + column;
    for_vectors(smaller(kBlockColumns, p.columns - column),
                [&](Index i, auto lanes) INLINED { lanes.write(y + i, load(spilled[m] + i)); });
  }
}

// One token reads every weight once, from memory.
ALWAYS_INLINE void fetch_ahead(const std::byte* p) { __builtin_prefetch(bytes_after(p, 1024)); }

// Call tile(bits, rows, first row, first column, panel), with the first two as constants, to cover a product.
template <int MostRows, class Tile>
ALWAYS_INLINE void for_block_tiles(const BlockProduct& p, Tile tile) {
  auto with_bits = [&](auto bits) {
    const std::byte* panel = p.panels;
    for (Index column = 0; column < p.columns; column += kBlockColumns, panel += p.format.panel_bytes) {
      Index row = 0;
      for (; row + MostRows <= p.rows; row += MostRows)
        tile(bits, std::integral_constant<int, MostRows>{}, row, column, panel);
      for (; row < p.rows; ++row) tile(bits, std::integral_constant<int, 1>{}, row, column, panel);
    }
  };
  p.format.bits == 4 ? with_bits(std::integral_constant<int, 4>{}) : with_bits(std::integral_constant<int, 8>{});
}

}  // namespace
}  // namespace armconv
