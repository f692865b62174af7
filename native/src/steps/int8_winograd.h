// Winograd's F(2, 3) on integers. Filters are scaled by 4, so that every term is whole and the sums are exact.
#pragma once

#include "int8_kernels.h"
#include "step.h"

namespace armconv {

class IntegerWinograd {
 public:
  static constexpr Index kFrequencies = 16, kTilePixels = 4;

  // Four times a sum of products of 9-bit differences then fits in 32 bits, with room to spare.
  static constexpr Index kMostChannels = 256;
  static constexpr int kLargestWeight = 255;

  // One frequency of a [3, 3, depth] filter.
  static void transform_filter(const int16_t* filter, Index depth, Index frequency, int16_t* result);

  IntegerWinograd(Setup& setup, Index depth, Index most_tiles);

  // `tiles` point at the first of 4 by 4 staged pixels, after which a vector's worth of bytes may be read.
  void transform_input(std::byte* scratch, const std::byte* const* tiles, Index count, Index row_stride) const;

  // The sums of each tile's pixels, row by row. `products` names the first of one panel for each frequency.
  void multiply(std::byte* scratch, const Multiplier& multiplier, Products products, const int32_t* bias) const;

 private:
  Index depth_, padded_depth_, most_tiles_;
  Slot<int16_t> inputs_;  // [frequency][tile][padded depth].
  Slot<const std::byte*> rows_;
  Slot<int32_t> outputs_;  // [frequency][tile][kPanel].
};

}  // namespace armconv
