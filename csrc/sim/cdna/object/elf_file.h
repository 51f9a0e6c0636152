// The parts of a linked ELF file that a loader needs.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "sim/cdna/object/bytes.h"
#include "sim/machine/allocation.h"

namespace kernelproof::sim::cdna {

struct ElfSymbol {
  uint64_t address, size;
  bool is_function;
};

// Eight bytes that are to hold an address within the loaded file.
struct Relocation {
  uint64_t place, target;
};

// Refers to the file's bytes, which must outlive it.
class ElfFile {
 public:
  explicit ElfFile(std::string_view file);

  // Empty if there is no such section.
  Bytes section(const char* name) const;

  std::string memory;  // the segments, at their addresses
  AddressRange code;
  std::map<std::string_view, ElfSymbol> symbols;
  std::vector<Relocation> relocations;

 private:
  std::map<std::string_view, std::string_view> sections_;
};

}  // namespace kernelproof::sim::cdna
