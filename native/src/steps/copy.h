// Copying between strided matrices, which is also how images are staged and weights packed.
#pragma once

#include "kernels.h"

namespace armconv {

// Strides count elements.
struct Strided {
  const void* data;
  Index row, column;
};

void copy_matrix(Strided from, Strided to, Index rows, Index columns, Index element_bytes = sizeof(float));

}  // namespace armconv
