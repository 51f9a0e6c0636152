// DWARF's line tables: which line of which file the code at each address came from.
#pragma once

#include <string>
#include <vector>

#include "sim/machine/elf.h"

namespace kernelproof::sim {

struct LineTable {
  struct Row {
    uint64_t address, file, line;
    uint64_t inlined_at;  // in NVIDIA's tables: the row of the call, counted from 1
  };
  // Its last row only says where the code ends.
  struct Sequence {
    uint64_t anchor = 0;  // where its first address stands in the section, as relocations name it
    std::vector<Row> rows;
  };

  uint64_t offset;
  std::vector<std::string> files;
  std::vector<Sequence> sequences;
};

// Throws if the section is damaged.
std::vector<LineTable> read_line_tables(const Elf& elf, const char* section);

}  // namespace kernelproof::sim
