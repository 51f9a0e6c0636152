#include "sim/machine/text.h"

#include <cxxabi.h>

#include <cinttypes>
#include <cstdio>
#include <cstdlib>

namespace kernelproof::sim {

std::string text(std::initializer_list<Piece> pieces) {
  std::string joined;
  for (const Piece& piece : pieces) {
    if (piece.is_number) {
      joined += std::to_string(piece.number);
    } else {
      joined += piece.words;
    }
  }
  return joined;
}

std::string hex(uint64_t value) {
  char digits[24];
  std::snprintf(digits, sizeof digits, "0x%" PRIx64, value);
  return digits;
}

std::string json_string(std::string_view value) {
  std::string quoted = "\"";
  for (const unsigned char letter : value) {
    if (letter == '\n' || letter == '\t') {
      quoted += letter == '\n' ? "\\n" : "\\t";
    } else if (letter == '"' || letter == '\\' || letter < ' ') {
      char escape[8];
      std::snprintf(escape, sizeof escape, "\\u%04x", letter);
      quoted += escape;
    } else {
      quoted += letter;
    }
  }
  return quoted + '"';
}

std::string demangled(const std::string& symbol) {
  // Without the prefix, a kernel called `f` would demangle as the type `float`.
  if (symbol.compare(0, 2, "_Z") != 0) return symbol;
  char* readable = abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr);
  std::string name = readable ? readable : symbol;
  std::free(readable);
  for (size_t tag; (tag = name.find("[abi:")) != name.npos;) {  // Numba's fill a line
    name.erase(tag, std::min(name.find(']', tag), name.size() - 1) - tag + 1);
  }
  return name;
}

}  // namespace kernelproof::sim
