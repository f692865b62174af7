#include "steps/copy.h"

#include <cstdlib>

#include "step.h"

#if defined(__SSE2__)
#include <xmmintrin.h>
#endif

namespace armconv {
namespace {

typedef uint32_t Quad __attribute__((vector_size(16), aligned(4), may_alias));

template <class T>
struct __attribute__((may_alias)) Element {
  T bits;
};

template <class T>
void copy_elements(Strided from, Strided to, Range rows, Range columns) {
  auto* x = static_cast<const Element<T>*>(from.data);
  auto* y = static_cast<Element<T>*>(const_cast<void*>(to.data));
  for (Index row = rows.begin; row < rows.end; ++row) {
    for (Index i = columns.begin; i < columns.end; ++i)
      y[row * to.row + i * to.column] = x[row * from.row + i * from.column];
  }
}

// The rows of `from` are adjacent, and the columns of `to`.
void transpose_words(Strided from, Strided to, Index rows, Index columns) {
  constexpr Index kBand = 16;  // Whole cache lines on both sides.
  const Index whole_rows = rows / 4 * 4, whole_columns = columns / 4 * 4;
  for (Index band = 0; band < whole_columns; band += kBand) {
    for (Index row = 0; row < whole_rows; row += 4) {
      for (Index column = band; column < std::min(band + kBand, whole_columns); column += 4) {
        const uint32_t* x = static_cast<const uint32_t*>(from.data) + column * from.column + row;
        uint32_t* y = static_cast<uint32_t*>(const_cast<void*>(to.data)) + row * to.row + column;
        auto in = [&](Index i) { return *reinterpret_cast<const Quad*>(x + i * from.column); };
        auto out = [&](Index i, Quad quad) { *reinterpret_cast<Quad*>(y + i * to.row) = quad; };
        auto low = [](Quad a, Quad b) { return Quad{a[0], b[0], a[1], b[1]}; };
        auto high = [](Quad a, Quad b) { return Quad{a[2], b[2], a[3], b[3]}; };
        const Quad a = low(in(0), in(2)), b = low(in(1), in(3)), c = high(in(0), in(2)), d = high(in(1), in(3));
        out(0, low(a, b)), out(1, high(a, b)), out(2, low(c, d)), out(3, high(c, d));
      }
    }
  }
  copy_elements<uint32_t>(from, to, {whole_rows, rows}, {0, whole_columns});
  copy_elements<uint32_t>({from.data, from.column, from.row}, {to.data, to.column, to.row}, {whole_columns, columns},
                          {0, rows});
}

// Every second word, as a channel shuffle takes them.
void copy_alternate_words(Strided from, Strided to, Index rows, Index columns) {
  for (Index row = 0; row < rows; ++row) {
    const uint32_t* x = static_cast<const uint32_t*>(from.data) + row * from.row;
    uint32_t* y = static_cast<uint32_t*>(const_cast<void*>(to.data)) + row * to.row;
    auto copy_four = [&](Index i) {
      const Quad a = *reinterpret_cast<const Quad*>(x + 2 * i), b = *reinterpret_cast<const Quad*>(x + 2 * i + 3);
      *reinterpret_cast<Quad*>(y + i) = Quad{a[0], a[2], b[1], b[3]};
    };
    for (Index i = 0; i < columns - 4; i += 4) copy_four(i);
    copy_four(columns - 4);
  }
}

// Two runs into alternate words, as a channel shuffle puts them.
void interleave_words(const uint32_t* even, const uint32_t* odd, uint32_t* y, Index count) {
  auto copy_four = [&](Index i) {
    const Quad a = *reinterpret_cast<const Quad*>(even + i), b = *reinterpret_cast<const Quad*>(odd + i);
    *reinterpret_cast<Quad*>(y + 2 * i) = Quad{a[0], b[0], a[1], b[1]};
    *reinterpret_cast<Quad*>(y + 2 * i + 4) = Quad{a[2], b[2], a[3], b[3]};
  };
  for (Index i = 0; i < count - 4; i += 4) copy_four(i);
  copy_four(count - 4);
}

// Three planes into pixels, as the first layer of a network wants its colours.
template <class T>
void interleave_three(Strided from, Strided to, Index rows) {
  constexpr Index kGroup = 16;  // A fixed count, which compilers turn into vector code.
  auto* x = static_cast<const Element<T>*>(from.data);
  auto* y = static_cast<Element<T>*>(const_cast<void*>(to.data));
  auto copy_group = [&](Index first) {
    T planes[3][kGroup], pixels[3 * kGroup];
    for (Index plane = 0; plane < 3; ++plane)
      std::memcpy(planes[plane], x + plane * from.column + first, sizeof *planes);
#if defined(__SSE2__)  // Compilers find no quick way by themselves.
    if constexpr (sizeof(T) == 4) {
      for (Index i = 0; i < 3; ++i) {
        __builtin_prefetch(bytes_after(x + i * from.column + first, 1024));
        __builtin_prefetch(bytes_after(y + 3 * first + i * kGroup, 3072));
      }
      for (Index i = 0; i < kGroup; i += 4) {
        auto plane = [&](Index index) {
          return _mm_loadu_ps(reinterpret_cast<const float*>(x + index * from.column + first + i));
        };
        auto out = [&](Index index, __m128 v) {
          _mm_storeu_ps(reinterpret_cast<float*>(y + 3 * (first + i) + 4 * index), v);
        };
        const __m128 a = plane(0), b = plane(1), c = plane(2);
        const __m128 ab = _mm_shuffle_ps(a, b, 0x88), bc = _mm_shuffle_ps(b, c, 0xdd), ca = _mm_shuffle_ps(c, a, 0xd8);
        out(0, _mm_shuffle_ps(ab, ca, 0x88)), out(1, _mm_shuffle_ps(bc, ab, 0xd8)),
            out(2, _mm_shuffle_ps(ca, bc, 0xdd));
      }
      return;
    }
#endif
    for (Index i = 0; i < kGroup; ++i)
      pixels[3 * i] = planes[0][i], pixels[3 * i + 1] = planes[1][i], pixels[3 * i + 2] = planes[2][i];
    std::memcpy(y + 3 * first, pixels, sizeof pixels);
  };
  for (Index first = 0; first < rows - kGroup; first += kGroup) copy_group(first);
  copy_group(rows - kGroup);
}

void copy_rows(Strided from, Strided to, Index rows, Index bytes, Index element) {
  auto* x = static_cast<const std::byte*>(from.data);
  auto* y = static_cast<std::byte*>(const_cast<void*>(to.data));
  for (Index row = 0; row < rows; ++row) {
    const std::byte* source = x + row * from.row * element;
    std::byte* target = y + row * to.row * element;
    if (bytes > 256) {
      std::memmove(target, source, bytes);
      continue;
    }
    for (Index i = 0; i < bytes - 16; i += 16) std::memmove(target + i, source + i, 16);
    std::memmove(target + bytes - 16, source + bytes - 16, 16);
  }
}

}  // namespace

void copy_matrix(Strided from, Strided to, Index rows, Index columns, Index element) {
  if (rows <= 0 || columns <= 0) return;
  auto swap_axes = [&] { std::swap(from.row, from.column), std::swap(to.row, to.column), std::swap(rows, columns); };
  if (to.column != 1 && to.row == 1) swap_axes();
  if (from.row == from.column * columns && to.row == to.column * columns) columns *= rows, rows = 1;
  if (to.column == 1 && columns * element >= 16) {
    if (from.column == 1) return copy_rows(from, to, rows, columns * element, element);
    if (from.column == 0 && from.row == 0 && rows > 1) {  // A fill: copy its first row.
      copy_matrix(from, to, 1, columns, element);
      return copy_rows({to.data, 0, 1}, to, rows, columns * element, element);
    }
    if (from.row == 1 && element == 4) return transpose_words(from, to, rows, columns);
    if (from.column == 2 && element == 4) return copy_alternate_words(from, to, rows, columns);
  }
  if (element == 4 && columns == 2 && rows >= 4 && from.row == 1 && to.row == 2 && to.column == 1) {
    auto* x = static_cast<const uint32_t*>(from.data);
    return interleave_words(x, x + from.column, static_cast<uint32_t*>(const_cast<void*>(to.data)), rows);
  }
  if (columns == 3 && rows >= 16 && from.row == 1 && to.row == 3 && to.column == 1) {
    if (element == 2) return interleave_three<uint16_t>(from, to, rows);
    if (element == 4) return interleave_three<uint32_t>(from, to, rows);
  }
  if (columns < 8 && rows > columns) swap_axes();  // Make the inner loop the long one.
  auto copy = element == 4   ? copy_elements<uint32_t>
              : element == 1 ? copy_elements<uint8_t>
              : element == 2 ? copy_elements<uint16_t>
                             : copy_elements<uint64_t>;
  copy(from, to, {0, rows}, {0, columns});
}

// The matrix has the axis that is densest in y as its columns, and of the others the densest in x as its rows.
StepPointer prepare(const schema::Copy& op, Setup& setup) {
  Tensor y = setup.destination(op.y, -1, setup.held_type(op.y)), x = setup.source(op.x, y.rank, y.type);
  require(x.has_shape_of(y), "a copy changes its shape");
  for (; y.rank < 2; ++x.rank, ++y.rank) x.shape[x.rank] = y.shape[y.rank] = 1;
  auto swap_axes = [&](int one, int other) {
    for (Tensor* t : {&x, &y}) std::swap(t->shape[one], t->shape[other]), std::swap(t->strides[one], t->strides[other]);
  };
  for (int place : {y.rank - 1, y.rank - 2}) {
    const Tensor& judge = place == y.rank - 1 || std::abs(x.strides[y.rank - 1]) <= 1 ? y : x;
    auto sparsity = [&](int axis) {
      return judge.shape[axis] > 1 && judge.strides[axis] ? std::abs(judge.strides[axis]) : PTRDIFF_MAX;
    };
    int best = place;
    for (int axis = 0; axis < place; ++axis) best = sparsity(axis) < sparsity(best) ? axis : best;
    swap_axes(best, place);
  }
  // A tiny matrix, as when an image is cut into patches, would not pay for its call.
  if (constexpr Index kFewest = 16; y.shape[y.rank - 2] * y.shape[y.rank - 1] < kFewest) {
    swap_axes(std::max_element(&y.shape[0], &y.shape[y.rank - 1]) - &y.shape[0], y.rank - 2);
  }
  return make_step("copy", [x, y](const Frame& frame) {
    const int outer = y.rank - 2;
    const Index rows = y.shape[outer], columns = y.shape[outer + 1], element = element_bytes(y.type);
    frame.split(y.size() / columns, y.size() * kElementWork, [&](Range lines, int) {
      for_row_pieces(lines, rows, [&](Index line, Index count) {
        auto matrix = [&](const Tensor& t) {
          return Strided{frame.data<std::byte>(t) + t.locate(line, outer + 1) * element, t.strides[outer],
                         t.strides[outer + 1]};
        };
        copy_matrix(matrix(x), matrix(y), count, columns, element);
      });
    });
  });
}

}  // namespace armconv
