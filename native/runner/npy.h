// NumPy's .npy files.
#pragma once

#include <string>

#include "array.h"

namespace runner {

Array read_npy(const std::string& path);

// The file takes the place of `path` only once it is complete.
void write_npy(const std::string& path, const Array& array);

}  // namespace runner
