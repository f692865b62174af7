// The small text files in which Linux describes the machine.
#pragma once

#include <cstdio>
#include <string>

namespace armconv {

// Empty if there is no such file.
inline std::string read_text(const std::string& path) {
  std::string text;
  if (std::FILE* file = std::fopen(path.c_str(), "r")) {
    for (int byte; (byte = std::fgetc(file)) != EOF;) text += char(byte);
    std::fclose(file);
  }
  return text;
}

}  // namespace armconv
