// The weights of an integer convolution, as a Multiplier reads them.
#pragma once

#include "int8_kernels.h"
#include "step.h"

namespace armconv {

// [filters, kernel rows, kernel columns, depth] with a zero point and a bias for each filter.
struct Filters {
  Filters(const schema::IntegerConvolve& op, const Setup& setup);

  bool is_constant() const { return weights.constant && zero_points.constant && bias.constant; }
  Index values() const { return weights.size() / weights.shape[0]; }  // In one filter.

  // One filter less its zero point.
  template <class T>
  void read(const Frame& frame, Index filter, T* values) const;

  // Whether constant 8-bit weights, less their zero points, all lie in [low, high].
  bool lie_within(int low, int high, const Frame& constants) const;

  // Whether each two of them in a run times any bytes add up within 16 bits.
  bool have_small_pairs(Index run, const Frame& constants) const;

  const Tensor weights, zero_points, bias;
};

// Each filter is cut into runs, one for each of the kernel's taps. Each group of filters starts a new panel.
class IntegerPanels {
 public:
  IntegerPanels(const Multiplier& multiplier, const Filters& filters, Index groups, Index run, Index runs,
                Index variants = 1, const Index* places = nullptr);

  // `filter` is room for one filter and one more run.
  void pack(const Frame& frame, std::byte* packed, int16_t* filter) const;

  const Multiplier& multiplier;
  const Index groups, run, runs, padded_run;
  // Each panel comes in this many. With `places` they are the phases of a CellWindow, and else, if there are several,
  // Winograd's frequencies, without the bias.
  const Index variants;
  const Index filters_in_group, panels_in_group, panel_bytes;

 private:
  Index spill_capacity() const { return multiplier.pairs_quads ? runs * padded_run / 64 + 1 : 0; }
  Index weight_bytes() const { return checked_product(runs, padded_run, kPanel, multiplier.element_bytes); }

  template <class T>
  void pack_column(const int16_t* filter, Index lane, PanelHead* head) const;
  const int16_t* variant_of(int16_t* filter, Index variant) const;
  void spill(PanelHead* head) const;

  const Filters& filters_;
  const Index* const places_;
};

}  // namespace armconv
