#include "steps/int8_weights.h"

#include "steps/int8_formats.h"
#include "steps/int8_winograd.h"
#include "steps/typed.h"

namespace armconv {
namespace {

// Whether the products of two quads in the same column, with any bytes, always add up within 16 bits.
bool can_pair(const int8_t* first, const int8_t* second) {
  bool overflows = false;
  for (Index i = 0; i < 4 * kPanel; i += 2) {
    const int total = first[i] + first[i + 1] + second[i] + second[i + 1];
    const int size = std::abs(first[i]) + std::abs(first[i + 1]) + std::abs(second[i]) + std::abs(second[i + 1]);
    overflows |= size + std::abs(total) > 2 * kPairedTotal;  // Twice the total of the commoner sign.
  }
  return !overflows;
}

}  // namespace

Filters::Filters(const schema::IntegerConvolve& op, const Setup& setup)
    : weights(setup.source(op.weights, 4)),
      zero_points(setup.source(op.weight_zero_points, 1)),
      bias(setup.source(op.bias, 1)) {
  require(weights.size() && zero_points.shape[0] == weights.shape[0], "the zero points do not fit their weights");
}

template <class T>
void Filters::read(const Frame& frame, Index filter, T* values) const {
  const uint64_t zero_point = integer_in(frame, zero_points, filter);
  const Index taps = weights.shape[1] * weights.shape[2], depth = weights.shape[3], stride = weights.strides[3];
  for (Index tap = 0; tap < taps; ++tap, values += depth) {
    const Elements source = along(frame, weights, 3, weights.locate(filter * taps + tap, 3));
    auto subtract = [&](const auto* x, Index step) {
      for (Index k = 0; k < depth; ++k) values[k] = T(x[k * step] - zero_point);
    };
    if constexpr (std::is_same_v<T, int64_t>) {
      load_wide(source, depth, values), subtract(values, 1);
    } else if (weights.type == DataType::kInt8) {
      subtract(reinterpret_cast<const int8_t*>(source.data), stride);
    } else {
      subtract(reinterpret_cast<const uint8_t*>(source.data), stride);
    }
  }
}

template void Filters::read(const Frame&, Index, int64_t*) const;

bool Filters::lie_within(int low, int high, const Frame& constants) const {
  std::vector<int16_t> filter(values());
  for (Index i = 0; i < weights.shape[0]; ++i) {
    read(constants, i, filter.data());
    int16_t least = 0, most = 0;
    for (int16_t weight : filter) least = std::min(least, weight), most = std::max(most, weight);
    if (least < low || most > high) return false;
  }
  return true;
}

bool Filters::have_small_pairs(Index run, const Frame& constants) const {
  std::vector<int16_t> filter(values());
  for (Index i = 0; i < weights.shape[0]; ++i) {
    read(constants, i, filter.data());
    bool overflows = false;
    for (const int16_t* start = filter.data(); start != filter.data() + filter.size(); start += run) {
      for (Index k = 1; k < run; k += 2) overflows |= std::abs(start[k - 1] + start[k]) > kPairedTotal;
    }
    if (overflows) return false;
  }
  return true;
}

IntegerPanels::IntegerPanels(const Multiplier& multiplier, const Filters& filters, Index groups, Index run, Index runs,
                             Index variants, const Index* places)
    : multiplier(multiplier),
      groups(groups),
      run(run),
      runs(runs),
      padded_run(round_up(run, multiplier.step)),
      variants(variants),
      filters_in_group(filters.weights.shape[0] / groups),
      panels_in_group(ceil_div(filters_in_group, kPanel)),
      panel_bytes(sizeof(PanelHead) + round_up<Index>(weight_bytes() + spill_capacity() * sizeof(Spill), kCacheLine)),
      filters_(filters),
      places_(places) {}

void IntegerPanels::pack(const Frame& frame, std::byte* packed, int16_t* filter) const {
  for (Index group = 0; group < groups; ++group) {
    for (Index column = 0; column < filters_in_group; column += kPanel, packed += variants * panel_bytes) {
      std::memset(packed, 0, variants * panel_bytes);
      for (Index lane = 0; lane < std::min(kPanel, filters_in_group - column); ++lane) {
        const Index index = group * filters_in_group + column + lane;
        filters_.read(frame, index, filter);
        for (Index variant = 0; variant < variants; ++variant) {
          auto* head = reinterpret_cast<PanelHead*>(packed + variant * panel_bytes);
          if (places_ || variants == 1) head->bias[lane] = int32_t(integer_in(frame, filters_.bias, index));
          multiplier.element_bytes == 1 ? pack_column<int8_t>(variant_of(filter, variant), lane, head)
                                        : pack_column<int16_t>(variant_of(filter, variant), lane, head);
        }
      }
      if (multiplier.pairs_quads) spill(reinterpret_cast<PanelHead*>(packed));
    }
  }
}

template <class T>
void IntegerPanels::pack_column(const int16_t* filter, Index lane, PanelHead* head) const {
  const Index group = multiplier.group, within = group - 1;
  uint32_t total = 0;
  for (Index i = 0; i < runs; ++i, filter += run) {
    T* column = reinterpret_cast<T*>(head + 1) + i * padded_run * kPanel + lane * group;
    for (Index k = 0, end = run; k < end; ++k)
      column[(k & ~within) * kPanel + (k & within)] = T(filter[k]), total += filter[k];
  }
  head->totals[lane] = int32_t(total);
}

const int16_t* IntegerPanels::variant_of(int16_t* filter, Index variant) const {
  if (!places_ && variants == 1) return filter;
  const Index count = filters_.values();
  int16_t* result = filter + count;
  if (places_) {
    std::fill_n(result, run, 0);
    for (Index i = 0; i < count; ++i) result[places_[variant * count + i]] = filter[i];
  } else {
    IntegerWinograd::transform_filter(filter, run, variant, result);
  }
  return result;
}

void IntegerPanels::spill(PanelHead* head) const {
  auto* weights = reinterpret_cast<int8_t*>(head + 1);
  auto* spills = reinterpret_cast<Spill*>(weights + weight_bytes());
  auto quad = [&](Index k) { return weights + k * kPanel; };
  auto second_quad = [&](const Spill& s) { return quad(s.tap * padded_run + s.position); };
  for (Index k = 4; k < runs * padded_run; k += 8) {
    if (can_pair(quad(k - 4), quad(k))) continue;
    if (head->spills == spill_capacity()) return void(head->spills = kUnpaired);
    spills[head->spills++] = {{}, int32_t(k / padded_run), int32_t(k % padded_run)};
  }
  for (Spill* s = spills; s != spills + head->spills; ++s) {
    std::swap_ranges(std::begin(s->weights), std::end(s->weights), second_quad(*s));
  }
}

}  // namespace armconv
