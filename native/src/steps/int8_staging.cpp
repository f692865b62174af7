#include "steps/int8_staging.h"

#include "cpu.h"

namespace armconv {

CellWindow::CellWindow(const Axis& vertical, const Axis& horizontal, Index group)
    : group(group), phases(horizontal.stride % group ? group : 1) {
  std::vector<Index> in_row(phases * horizontal.kernel);
  for (Index tap = 0; tap < horizontal.kernel; ++tap) {
    for (Index phase = 0; phase < phases; ++phase) {
      const Index pixel = tap * horizontal.dilation + phase;
      if (cells.empty() || cells.back() != pixel / group) cells.push_back(pixel / group);
      in_row[phase * horizontal.kernel + tap] = (cells.size() - 1) * group + pixel % group;
    }
  }
  if (group == 1) return;
  for (Index row = 0; row < phases * vertical.kernel; ++row) {
    for (Index tap = 0; tap < horizontal.kernel; ++tap) {
      places.push_back(row % vertical.kernel * cells.size() * group +
                       in_row[row / vertical.kernel * horizontal.kernel + tap]);
    }
  }
}

// Kernels may read a little past the last pixel, against weights of zero.
IntegerStaging::IntegerStaging(const Sliding& sliding, const Multiplier& multiplier, Index channels, Index group,
                               Setup& setup)
    : cell_stride(channels * multiplier.element_bytes * group),
      row_stride(
          checked_product(ceil_div(sliding.horizontal.reads({0, sliding.block_columns}).size(), group), cell_stride)),
      kernels_(select_integer_kernels()),
      x_(sliding.x),
      element_(multiplier.element_bytes),
      group_(group),
      takes_unsigned_(multiplier.takes_unsigned),
      staged_(setup.reserve_scratch<std::byte>(
          checked_product(sliding.vertical.reads({0, sliding.block_rows}).size(), row_stride) +
          (group - 1) * cell_stride + kCacheLine)) {}

const std::byte* IntegerStaging::fill(std::byte* scratch, const std::byte* image, ByteFormat format, Range rows,
                                      Range columns, Range channels) const {
  // The pixels that are no padding, counted from the first column.
  const Index first = std::clamp<Index>(-columns.begin, 0, columns.size());
  const Index end = std::clamp(x_.shape[2] - columns.begin, first, columns.size());
  const Index shift = group_ - 1, step = x_.strides[2], count = (columns.size() + shift) >> shift;
  const Range whole{(first + shift) >> shift, end >> shift};
  std::byte* staged = staged_.in(scratch);
  for (Index row = rows.begin; row < rows.end; ++row, staged += row_stride) {
    auto pad = [&](Index from, Index to) {
      if (from < to) std::memset(staged + from * cell_stride, zero_point(format), (to - from) * cell_stride);
    };
    if (row < 0 || row >= x_.shape[1] || first == end) {
      pad(0, count);
      continue;
    }
    pad(0, first >> shift), pad((end + shift) >> shift, count);
    auto from = [&](Index pixel, Index cells) {
      return ByteRows{image + row * x_.strides[1] + (columns.begin + pixel) * step + channels.begin,
                      staged + (pixel >> shift) * cell_stride,
                      step * group_,
                      cell_stride,
                      cells,
                      channels.size()};
    };
    if (group_ == 2) {
      if (first % 2) kernels_.pair_up(from(first, 1), 0, 0xffff0000, format);
      if (whole.size()) kernels_.pair_up(from(2 * whole.begin, whole.size()), step, 0xffffffff, format);
      if (end % 2) kernels_.pair_up(from(end - 1, 1), 0, 0x0000ffff, format);
    } else if (element_ == 2) {
      kernels_.widen(from(first, end - first), format);
    } else {
      kernels_.flip(from(first, end - first), format.flip ^ (takes_unsigned_ ? 128 : 0));
    }
  }
  return staged_.in(scratch);
}

}  // namespace armconv
