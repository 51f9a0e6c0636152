// DWARF's tree of functions, as far as it says what was inlined where.
#pragma once

#include "sim/machine/allocation.h"
#include "sim/machine/dwarf.h"

namespace kernelproof::sim::dwarf {

// Code that came from a function that was inlined at some line.
struct InlinedCall {
  AddressRange code;
  uint64_t line_table, file, line;  // the table's offset, and the file's number in that
};

// Outer calls come before the ones inside them.
std::vector<InlinedCall> read_inlined_calls(const Elf& elf);

}  // namespace kernelproof::sim::dwarf
