// The pixels of a block, copied with their padding into the format that a Multiplier reads.
#pragma once

#include "int8_kernels.h"
#include "steps/sliding.h"

namespace armconv {

// How a depthwise window meets cells of `group` adjacent pixels. Where the stride is no multiple of that, windows start
// at different places in a cell, and each of these phases has its own weights.
struct CellWindow {
  CellWindow(const Axis& vertical, const Axis& horizontal, Index group);

  Index group, phases;
  std::vector<Index> cells;   // Those of a row that any phase reads.
  std::vector<Index> places;  // [phase][weight]: where that goes in [kernel row][cell][pixel]. None for single pixels.
};

class IntegerStaging {
 public:
  // A cell holds up to `channels` of `group` pixels, as [channel][pixel].
  IntegerStaging(const Sliding& sliding, const Multiplier& multiplier, Index channels, Index group, Setup& setup);

  // Words are staged less their zero point. Bytes keep it, and the kernel takes it off through the weights' totals.
  int32_t zero_point(ByteFormat format) const {
    return element_ == 2 ? 0 : format.zero_point + (takes_unsigned_ ? 128 : 0);
  }

  // Returns the first cell.
  const std::byte* fill(std::byte* scratch, const std::byte* image, ByteFormat format, Range rows, Range columns,
                        Range channels) const;

  const Index cell_stride, row_stride;

 private:
  const IntegerKernels& kernels_;
  const Tensor& x_;
  const Index element_, group_;
  const bool takes_unsigned_;
  const Slot<std::byte> staged_;
};

}  // namespace armconv
