// Rows of bytes, copied into the layouts that the multipliers read.
#pragma once

#include "int8_vector.h"

namespace armconv {
namespace {

// Call body(x, y) on whole vectors that cover each row, overlapping at its end, or on single bytes if it is too short.
template <Index Width, Index Growth, class Body, class Single>
ALWAYS_INLINE void convert_rows(const ByteRows& rows, Body body, Single single) {
  ByteRows r = rows;
  if (r.x_stride == r.count && r.y_stride == r.count * Growth) r.count *= r.rows, r.rows = 1;
  for (; r.rows; --r.rows, r.x += r.x_stride, r.y += r.y_stride) {
    if (r.count < Width) {
      NO_UNROLL for (Index i = 0; i < r.count; ++i) single(r.x + i, r.y + i * Growth);
      continue;
    }
    const Index last = r.count - Width;
    const std::byte* x = r.x;
    std::byte* y = r.y;
    for (const std::byte* end = x + (last & -4 * Width); x != end; x += 4 * Width, y += 4 * Width * Growth) {
      UNROLL for (Index i = 0; i < 4 * Width; i += Width) body(x + i, y + i * Growth);
    }
    NO_UNROLL for (; x < r.x + last; x += Width, y += Width * Growth) body(x, y);
    body(r.x + last, r.y + last * Growth);
  }
}

void widen(const ByteRows& rows, ByteFormat format) {
  auto single = [=](const std::byte* x, std::byte* y)
                    INLINED { write(y, int16_t(int8_t(read<uint8_t>(x) ^ format.flip) - format.zero_point)); };
  auto whole = [=](Bytes flipped, std::byte* y) INLINED {
#if defined(ARMCONV_X86)
    write(y, _mm256_sub_epi16(_mm256_cvtepi8_epi16(__m128i(flipped)), _mm256_set1_epi16(format.zero_point)));
#elif defined(ARMCONV_NEON)
    const int8x16_t zero = vdupq_n_s8(format.zero_point);
    const int16x8_t low = vsubl_s8(vget_low_s8(flipped), vget_low_s8(zero)), high = vsubl_high_s8(flipped, zero);
    write(y, low), write(y + sizeof low, high);
#else
    UNROLL for (int i = 0; i < kPanel; ++i) write(y + 2 * i, int16_t(flipped[i] - format.zero_point));
#endif
  };
  auto convert = [&](int8_t flip) INLINED {
    convert_rows<kPanel, 2>(
        rows, [=](const std::byte* x, std::byte* y) INLINED { whole(read<Bytes>(x) ^ flip, y); }, single);
  };
  format.flip ? convert(format.flip) : convert(0);
}

#if defined(ARMCONV_AVX512)
void pair_up(const ByteRows& rows, Index distance, uint32_t mask, ByteFormat format) {
  const uint32_t flip = (format.flip ^ 128) * 0x10001;
  const Packed zero_point = _mm512_set1_epi16(format.zero_point + 128);
  auto pairs = [=](__m128i first, __m128i second) INLINED {
    auto widened = [](__m128i bytes) INLINED { return UnsignedBits(_mm512_cvtepu8_epi32(bytes)); };
    const UnsignedBits both = widened(first) | widened(second) << 16;
    return Packed(UnsignedBits(_mm512_sub_epi16(Packed(both ^ flip), zero_point)) & mask);
  };
  const Index whole = rows.count & -kPanel;
  const __mmask16 rest = (1 << (rows.count - whole)) - 1;
  for (ByteRows r = rows; r.rows; --r.rows, r.x += r.x_stride, r.y += r.y_stride) {
    for (Index i = 0; i < whole; i += kPanel) {
      write(r.y + 4 * i, pairs(read<__m128i>(r.x + i), read<__m128i>(r.x + i + distance)));
    }
    auto last = [&](Index i) INLINED { return _mm_maskz_loadu_epi8(rest, r.x + whole + i); };
    if (rest) _mm512_mask_storeu_epi32(r.y + 4 * whole, rest, pairs(last(0), last(distance)));
  }
}
#elif defined(ARMCONV_AVX2)
void pair_up(const ByteRows& rows, Index distance, uint32_t mask, ByteFormat format) {
  const __m256i flip = _mm256_set1_epi8(format.flip ^ 128), zero_point = _mm256_set1_epi16(format.zero_point + 128);
  const __m256i spread =
      _mm256_setr_epi16(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15) | _mm256_set1_epi16(-256);
  auto put = [=](std::byte* y, __m256i pairs) INLINED {
    write(y, _mm256_sub_epi16(_mm256_shuffle_epi8(pairs, spread), zero_point) & _mm256_set1_epi32(mask));
  };
  auto sixteen = [=](const std::byte* x, std::byte* y) INLINED {
    auto bytes = [&](Index i) INLINED { return repeated_sixteen(x + i) ^ flip; };
    const __m256i first = bytes(0), second = bytes(distance);
    put(y, _mm256_unpacklo_epi8(first, second)), put(y + sizeof first, _mm256_unpackhi_epi8(first, second));
  };
  auto eight = [=](const std::byte* x, std::byte* y) INLINED {
    auto bytes = [&](Index i) INLINED { return _mm256_set1_epi64x(read<int64_t>(x + i)); };
    put(y, _mm256_unpacklo_epi8(bytes(0), bytes(distance)) ^ flip);
  };
  auto single = [=](const std::byte* x, std::byte* y) INLINED {
    auto word = [&](Index i)
                    INLINED { return uint16_t(int8_t(read<uint8_t>(x + i) ^ format.flip) - format.zero_point); };
    write(y, (word(0) | uint32_t(word(distance)) << 16) & mask);
  };
  if (rows.count % 16) return convert_rows<8, 4>(rows, eight, single);
  for (ByteRows r = rows; r.rows; --r.rows, r.x += r.x_stride, r.y += r.y_stride) {
    for (Index i = 0; i < r.count; i += 16) sixteen(r.x + i, r.y + 4 * i);
  }
}
#else
constexpr std::nullptr_t pair_up = nullptr;
#endif

void flip(const ByteRows& rows, uint8_t flip) {
  auto in_vectors = [&](auto like) INLINED {
    convert_rows<sizeof like, 1>(
        rows, [=](const std::byte* x, std::byte* y) INLINED { write(y, read<decltype(like)>(x) ^ int8_t(flip)); },
        [=](const std::byte* x, std::byte* y) INLINED { write(y, uint8_t(read<uint8_t>(x) ^ flip)); });
  };
  typedef int8_t Wide __attribute__((vector_size(sizeof(Bits))));
  const Index run = rows.x_stride == rows.count && rows.y_stride == rows.count ? rows.rows * rows.count : rows.count;
  sizeof(Wide) > sizeof(Bytes) && run >= Index(sizeof(Wide)) ? in_vectors(Wide{}) : in_vectors(Bytes{});
}

}  // namespace
}  // namespace armconv
