// For steps that take any element type.
#pragma once

#include "numbers.h"
#include "step.h"

namespace armconv {

// The elements along one axis, from `distance` elements into the tensor.
inline Elements along(const Frame& frame, const Tensor& t, int axis, Index distance) {
  return Elements{frame.data<std::byte>(t), t.type, axis < 0 ? 0 : t.strides[axis]}.from(distance);
}

// Line `index` of [outer, n, inner], along the middle axis.
inline Elements line(const Frame& frame, const Tensor& t, Index index) {
  return along(frame, t, 1, index / t.shape[2] * t.strides[0] + index % t.shape[2] * t.strides[2]);
}

// How many wide values a step holds at a time.
constexpr Index kWideChunk = 256;

}  // namespace armconv
