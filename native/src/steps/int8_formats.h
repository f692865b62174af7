// The quantised types and rounding rules of a program, in the forms that the integer kernels take.
#pragma once

#include "int8_kernels.h"
#include "step.h"

namespace armconv {

// These check that the type has 8 bits and holds the values given.
ByteFormat byte_format(DataType type, int64_t zero_point);
Narrowing narrowing_to(DataType type, int64_t zero_point, int64_t low = INT64_MIN, int64_t high = INT64_MAX);

// One element of a scalar or vector.
int64_t integer_in(const Frame& frame, const Tensor& tensor, Index index = 0);

// An 8-bit result, with constant factors that vary only along its last axis.
struct Requantizer {
  // Factors are kept for the first `channels` channels; a single one fills a whole panel.
  Requantizer(const schema::Requantized& result, const Setup& setup, Index channels, Index groups = 1);

  Narrowing narrowing;
  Rule rule;
  std::vector<Factors> panels;  // Each group starts a new one.
};

}  // namespace armconv
