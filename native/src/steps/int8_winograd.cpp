#include "steps/int8_winograd.h"

#define UNROLL _Pragma("GCC unroll 4")

namespace armconv {
namespace {

typedef int16_t Words __attribute__((vector_size(16)));
typedef uint32_t Wrapping __attribute__((vector_size(16)));
typedef int32_t Signed __attribute__((vector_size(16)));

template <class V>
V read(const void* p) {
  V v;
  std::memcpy(&v, p, sizeof v);
  return v;
}

constexpr Index kWords = sizeof(Words) / sizeof(int16_t), kSums = sizeof(Wrapping) / sizeof(int32_t);

std::array<Words, 4> to_frequencies(Words a, Words b, Words c, Words d) { return {a - c, b + c, c - b, b - d}; }
std::array<Wrapping, 2> to_pixels(Wrapping a, Wrapping b, Wrapping c, Wrapping d) { return {a + b + c, b - c - d}; }

}  // namespace

void IntegerWinograd::transform_filter(const int16_t* filter, Index depth, Index frequency, int16_t* result) {
  constexpr int kMix[4][3]{{2, 0, 0}, {1, 1, 1}, {1, -1, 1}, {0, 0, 2}};
  std::fill_n(result, depth, 0);
  for (Index tap = 0; tap < 9; ++tap) {
    const int factor = kMix[frequency / 4][tap / 3] * kMix[frequency % 4][tap % 3];
    for (Index k = 0; factor && k < depth; ++k) result[k] += factor * filter[tap * depth + k];
  }
}

IntegerWinograd::IntegerWinograd(Setup& setup, Index depth, Index most_tiles)
    : depth_(depth),
      padded_depth_(round_up(depth, kWords)),
      most_tiles_(most_tiles + 1),
      inputs_(setup.reserve_scratch<int16_t>(kFrequencies * most_tiles_ * padded_depth_)),
      rows_(setup.reserve_scratch<const std::byte*>(most_tiles_)),
      outputs_(setup.reserve_scratch<int32_t>(kFrequencies * most_tiles_ * kPanel)) {}

void IntegerWinograd::transform_input(std::byte* scratch, const std::byte* const* tiles, Index count,
                                      Index row_stride) const {
  const Index depth = depth_, padded_depth = padded_depth_, plane = most_tiles_ * padded_depth;
  const std::byte** rows = rows_.in(scratch);
  int16_t* inputs = inputs_.in(scratch);
  for (Index tile = 0; tile < count; ++tile, inputs += padded_depth) {
    rows[tile] = rows[tile + 1] = reinterpret_cast<const std::byte*>(inputs);
    const std::byte* first = tiles[tile];
    for (Index k = 0; k < depth; k += kWords) {
      std::array<Words, 4> across[4];
      UNROLL for (int i = 0; i < 4; ++i) {
        const int16_t* row = reinterpret_cast<const int16_t*>(first + i * row_stride) + k;
        auto pixel = [&](Index j) { return read<Words>(row + j * depth); };
        across[i] = to_frequencies(pixel(0), pixel(1), pixel(2), pixel(3));
      }
      UNROLL for (int j = 0; j < 4; ++j) {
        const auto down = to_frequencies(across[0][j], across[1][j], across[2][j], across[3][j]);
        UNROLL for (int i = 0; i < 4; ++i) std::memcpy(inputs + (4 * i + j) * plane + k, &down[i], sizeof(Words));
      }
    }
  }
}

void IntegerWinograd::multiply(std::byte* scratch, const Multiplier& multiplier, Products products,
                               const int32_t* bias) const {
  const Index plane = most_tiles_ * kPanel;
  int32_t *sums = products.sums, *outputs = outputs_.in(scratch);
  products.a = rows_.in(scratch);
  for (Index frequency = 0; frequency < kFrequencies; ++frequency) {
    products.shift = frequency * most_tiles_ * padded_depth_ * sizeof(int16_t);
    products.sums = outputs + frequency * plane;
    multiplier.run(products);
    products.panel = reinterpret_cast<const PanelHead*>(uintptr_t(products.panel) + products.panel_bytes);
  }
  for (Index tile = products.rows; tile--; outputs += kPanel, sums += kTilePixels * kPanel) {
    for (Index k = 0; k < kPanel; k += kSums) {
      std::array<Wrapping, 2> across[4];
      UNROLL for (int i = 0; i < 4; ++i) {
        auto at = [&](Index j) { return read<Wrapping>(outputs + (4 * i + j) * plane + k); };
        across[i] = to_pixels(at(0), at(1), at(2), at(3));
      }
      UNROLL for (int j = 0; j < 2; ++j) {
        const auto down = to_pixels(across[0][j], across[1][j], across[2][j], across[3][j]);
        UNROLL for (int i = 0; i < 2; ++i) {
          const Wrapping sum = Wrapping(Signed(down[i]) >> 2) + read<Wrapping>(bias + k);
          std::memcpy(sums + (2 * i + j) * kPanel + k, &sum, sizeof sum);
        }
      }
    }
  }
}

}  // namespace armconv
