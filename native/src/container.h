// The .acnn file around a program.
#pragma once

#include <vector>

#include "flat.h"
#include "memory.h"

namespace armconv {

// A program with its constants.
struct Executable {
  flat::Bytes program;
  std::vector<flat::Bytes> constants;
  flat::Bytes mapping;        // The read-only file mapping that they lie in, if any.
  std::vector<Memory> owned;  // Whatever must live as long as they do.
};

Executable read_acnn(flat::Bytes content);
Executable read_acnn(const char* path);

}  // namespace armconv
