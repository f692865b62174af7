// Resizing a frame, first along its lines and then across them. In the first pass each lane of a vector holds another
// line, so the filter needs no shuffles, and a turned frame differs only in its addresses.
#include "frame_kernels.h"

#include "int8_vector.h"

namespace armconv {
namespace {

// Between two vectors, exchange the blocks of `distance` lanes that lie off the diagonal.
ALWAYS_INLINE void exchange_blocks(Bits& a, Bits& b, int distance) {
#if defined(__clang__)
  Bits first, second;
  UNROLL for (int i = 0; i < kLanes; ++i) {
    first[i] = i & distance ? b[i ^ distance] : a[i];
    second[i] = i & distance ? b[i] : a[i ^ distance];
  }
#else
  const Bits from = lane_numbers() + (((lane_numbers() & distance) != 0) & (kLanes - distance));
  const Bits first = __builtin_shuffle(a, b, from), second = __builtin_shuffle(a, b, from + distance);
#endif
  a = first, b = second;
}

ALWAYS_INLINE void transpose(Bits (&v)[kLanes]) {
  UNROLL for (int distance = 1; distance < kLanes; distance *= 2) {
    UNROLL for (int i = 0; i < kLanes; ++i) {
      if (!(i & distance)) exchange_blocks(v[i], v[i + distance], distance);
    }
  }
}

ALWAYS_INLINE Bits limited(Bits x, int32_t highest) {
  const Bits zero{}, top = zero + highest, positive = x > zero ? x : zero;
  return positive < top ? positive : top;
}

ALWAYS_INLINE Bits scaled_down(Bits sum, const FrameRounding& rounding) {
  return limited((sum + rounding.bias) >> rounding.shift, rounding.highest);
}

void interleave_lines(const uint8_t* const* lines, Index start, Index end, int32_t* words) {
  Bits v[kLanes];
  auto put = [&]() INLINED {
    transpose(v);
    UNROLL for (int i = 0; i < kLanes; ++i, words += kLanes) write(words, v[i]);
  };
  for (; start + Index(sizeof(Bits)) <= end; start += sizeof(Bits)) {
    UNROLL for (int i = 0; i < kLanes; ++i) {
      v[i] = read<Bits>(lines[i] + start);
      __builtin_prefetch(bytes_after(lines[i], start + 256));  // For the next strips.
    }
    put();
  }
  if (start == end) return;
  uint8_t rest[kLanes][sizeof(Bits)] = {};
  NO_UNROLL for (int i = 0; i < kLanes; ++i) __builtin_memcpy(rest[i], lines[i] + start, end - start);
  UNROLL for (int i = 0; i < kLanes; ++i) v[i] = read<Bits>(rest[i]);
  put();
}

// `fetch(component, offset)` gives a byte of each line.
template <int Components, bool IsYuv, class Fetch>
ALWAYS_INLINE void decode_columns(const FrameLines& lines, Fetch fetch) {
  const FrameLines job = lines;  // A copy, which the stores cannot change.
  const YuvMatrix matrix = job.matrix;
  const Index red = job.bgr ? 2 : 0;
  // The rounding, and what black and grey take away, join the part that neighbours share.
  const int32_t start = (1 << (kYuvBits - 1)) - matrix.black * matrix.gain;
  const int32_t starts[3]{start - 128 * matrix.red_v, start - 128 * (matrix.green_u + matrix.green_v),
                          start - 128 * matrix.blue_u};
  Bits chroma[3] = {};
  int32_t* y = job.decoded;
  const Index* offsets = job.offsets;
  for (Index column = 0, shared = -1; column < job.columns; ++column, offsets += Components) {
    Bits c[4];
    if constexpr (IsYuv) {
      if (offsets[1] != shared) {
        const Bits u = fetch(1, offsets[1]), v = fetch(2, offsets[2]);
        chroma[0] = v * matrix.red_v + starts[0], chroma[2] = u * matrix.blue_u + starts[2];
        chroma[1] = u * matrix.green_u + v * matrix.green_v + starts[1];
        shared = offsets[1];
      }
      const Bits black = Bits{} + matrix.black, level = fetch(0, offsets[0]);
      const Bits luma = (level > black ? level : black) * matrix.gain;
      UNROLL for (int i = 0; i < 3; ++i) c[i] = limited((luma + chroma[i]) >> kYuvBits, 255);
    } else {
      UNROLL for (int i = 0; i < Components; ++i) c[i] = fetch(i, offsets[i]);
      if constexpr (Components == 1) c[1] = c[2] = c[0];
    }
    if (job.channels == 1) {
      write(y, Components == 1 ? c[0] : (c[0] * 19595 + c[1] * 38470 + c[2] * 7471 + (1 << 15)) >> 16);
    } else {
      write(y + red * kLanes, c[0]), write(y + kLanes, c[1]), write(y + (2 - red) * kLanes, c[2]);
      if constexpr (Components == 4) write(y + 3 * kLanes, c[3]);
    }
    y += job.channels * kLanes;
  }
}

template <class Fetch>
ALWAYS_INLINE void decode_lines(const FrameLines& job, Fetch fetch) {
  if (job.is_yuv) return decode_columns<3, true>(job, fetch);
  if (job.components == 1) return decode_columns<1, false>(job, fetch);
  job.components == 3 ? decode_columns<3, false>(job, fetch) : decode_columns<4, false>(job, fetch);
}

void decode_interleaved(const FrameLines& job, const int32_t* words) {
  decode_lines(job, [bytes = reinterpret_cast<const uint8_t*>(words)](int, Index offset)
                        INLINED { return read<Bits>(bytes + offset) & 255; });
}

void decode_scattered(const FrameLines& job, const uint8_t* const* lines) {
  decode_lines(job, [lines](int component, Index offset) INLINED {
    Bits bytes{};
    UNROLL for (int i = 0; i < kLanes; ++i) bytes[i] = lines[component * kLanes + i][offset];
    return bytes;
  });
}

template <int Channels>
ALWAYS_INLINE void filter_columns(const FrameFilter& filter, const int32_t* decoded, int32_t* y) {
  const FrameRounding rounding = filter.rounding;
  const int32_t* weight = filter.weights;
  const Index origin = filter.windows->first;
  for (const FrameWindow *window = filter.windows, *end = window + filter.outputs; window != end; ++window) {
    Bits sums[Channels] = {};
    const int32_t* x = decoded + (window->first - origin) * Channels * kLanes;
    auto add_tap = [&]() INLINED {
      UNROLL for (int c = 0; c < Channels; ++c, x += kLanes) sums[c] += read<Bits>(x) * *weight;
      ++weight;
    };
    const int32_t* last = weight + window->count;
    if (window->count % 2) add_tap();
    while (weight != last) add_tap(), add_tap();
    UNROLL for (int c = 0; c < Channels; ++c, y += kLanes) write(y, scaled_down(sums[c], rounding));
  }
}

void filter_along_lines(const FrameFilter& filter, Index channels, const int32_t* decoded, int32_t* sums,
                        Rows<int32_t> y) {
  if (channels == 1) filter_columns<1>(filter, decoded, sums);
  if (channels == 3) filter_columns<3>(filter, decoded, sums);
  if (channels == 4) filter_columns<4>(filter, decoded, sums);
  const Index count = filter.outputs * channels;
  NO_UNROLL for (Index spare = count; spare % kLanes; ++spare) write(sums + spare * kLanes, Bits{});
  for (Index start = 0; start < count; start += kLanes) {
    Bits v[kLanes];
    UNROLL for (int i = 0; i < kLanes; ++i) v[i] = read<Bits>(sums + (start + i) * kLanes);
    transpose(v);
    UNROLL for (int i = 0; i < kLanes; ++i) write(y.data + i * y.stride + start, v[i]);
  }
}

template <int Vectors>
ALWAYS_INLINE void sum_lines(const int32_t* const* lines, const int32_t* weights, Index taps, int32_t dropped_bits,
                             Index start, Bits (&sums)[Vectors]) {
  for (Index t = 0; t < taps; ++t) {
    UNROLL for (int v = 0; v < Vectors; ++v) {
      sums[v] += read<Bits>(lines[t] + start + v * kLanes) * weights[t] >> dropped_bits;
    }
  }
}

void filter_across_lines(const int32_t* const* lines, const int32_t* weights, Index taps, FrameRounding rounding,
                         float* y, Index count) {
  constexpr int kBlock = 4;
  Index start = 0;
  for (; start + kBlock * kLanes <= count; start += kBlock * kLanes) {
    Bits sums[kBlock] = {};
    if (rounding.dropped_bits) {
      sum_lines(lines, weights, taps, rounding.dropped_bits, start, sums);
    } else {
      sum_lines(lines, weights, taps, 0, start, sums);
    }
    UNROLL for (int v = 0; v < kBlock; ++v) store(y + start + v * kLanes, to_float(scaled_down(sums[v], rounding)));
  }
  for_vectors(count - start, [&](Index i, auto part) INLINED {
    Bits sum[1] = {};
    sum_lines(lines, weights, taps, rounding.dropped_bits, start + i, sum);
    part.write(y + start + i, to_float(scaled_down(sum[0], rounding)));
  });
}

}  // namespace

namespace ARMCONV_ISA {

extern const FrameKernels kFrameKernels{
    kLanes, interleave_lines, decode_interleaved, decode_scattered, filter_along_lines, filter_across_lines,
};

}  // namespace ARMCONV_ISA
}  // namespace armconv
