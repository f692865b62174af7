// What ends the program early, with its exit status.
#pragma once

#include <stdexcept>
#include <string>

#include "armconv.h"

namespace runner {

struct Failure : std::runtime_error {
  Failure(armconv_status status, const std::string& message) : std::runtime_error(message), status(status) {}
  armconv_status status;
};

[[noreturn]] inline void bad_input(const std::string& message) { throw Failure(ARMCONV_BAD_INPUT, message); }

// Text from a model, with nothing in it that a terminal would obey.
inline std::string printable(std::string text) {
  for (char& c : text) {
    if (static_cast<unsigned char>(c) < ' ' || c == '\x7f') c = '?';
  }
  return text;
}

}  // namespace runner
