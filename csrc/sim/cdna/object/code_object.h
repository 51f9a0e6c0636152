// The parts of a linked AMD code object that a loader needs.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "sim/machine/allocation.h"
#include "sim/machine/elf.h"

namespace kernelproof::sim::cdna {

struct ElfSymbol {
  uint64_t address, size;
  bool is_function;
};

// Eight bytes that are to hold an address within the loaded file.
struct Relocation {
  uint64_t place, target;
};

struct CodeObject : Elf {
  explicit CodeObject(std::string_view file);

  std::string memory;  // the segments, at their addresses
  AddressRange code;
  std::map<std::string_view, ElfSymbol> symbols;
  std::vector<Relocation> relocations;
};

}  // namespace kernelproof::sim::cdna
