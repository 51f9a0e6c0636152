// What an address in the host's own code stands for.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "sim/machine/allocation.h"

namespace kernelproof::sim {

struct HostLine {
  std::string file;
  uint64_t line;
};

// The program, or a library that it has loaded. Its file is read at the first question about it.
struct HostCode {
  static std::optional<HostCode> around(uint64_t address);

  // From the innermost line to the one that all was inlined into. Empty without -g.
  std::vector<HostLine> lines_at(uint64_t address) const;
  // Its symbol, or an empty one and the file's own origin, and how far past that the address lies.
  std::pair<std::string, uint64_t> function_at(uint64_t address) const;

  std::string path;  // empty for the program
  uint64_t base;
  AddressRange segment;
};

}  // namespace kernelproof::sim
