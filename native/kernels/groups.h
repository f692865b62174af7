// The large kernels, by the steps that call them. A build that has none of those steps leaves them null.
#pragma once

#include "schema.h"

namespace armconv {

constexpr bool kBuildsWindows = kBuildsAny<schema::Convolve, schema::Pooling, schema::Chain>;
constexpr bool kBuildsProducts = kBuildsAny<schema::Convolve, schema::Chain, schema::Multiply, schema::Attend>;
constexpr bool kBuildsBlocks = kBuildsAny<schema::BlockMultiply>;
constexpr bool kBuildsEpilogues =
    kBuildsWindows || kBuildsProducts || kBuildsBlocks || kBuildsAny<schema::Elementwise, schema::Dequantized>;
constexpr bool kBuildsReductions = kBuildsWindows || kBuildsProducts || kBuildsAny<schema::Fold, schema::Resample>;
constexpr bool kBuildsNormalizers = kBuildsAny<schema::Softmax, schema::Normalize, schema::Attend>;
constexpr bool kBuildsIntegerProducts = kBuildsAny<schema::IntegerConvolve>;

template <class Kernel>
constexpr Kernel only_if(bool is_built, Kernel kernel) {
  return is_built ? kernel : Kernel{};
}

}  // namespace armconv
