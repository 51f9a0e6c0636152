// Declarations of registers, parameters and variables.
#pragma once

#include <vector>

#include "sim/ptx/parse/lexer.h"
#include "sim/ptx/types.h"

namespace kernelproof::sim::ptx {

// An address within an initialiser.
struct Relocation {
  uint64_t offset;
  std::string_view symbol;
  uint64_t addend;
  int byte;  // which one byte of the address goes there, or -1 for all
};

struct Variable {
  std::string_view name;
  Space space;
  Type type;
  uint32_t line;
  uint32_t alignment = 0;
  uint64_t bytes = 0;
  uint32_t range = 0;  // `%r<5>` declares %r0 to %r4
  bool external = false, managed = false;
  std::vector<uint8_t> initial;
  std::vector<Relocation> relocations;
};

// The state space that the next token names, if it does.
std::optional<Space> peek_space(const Lexer& lexer);

// `.space attributes name`, without anything that may follow the name's dimensions.
Variable parse_parameter(Lexer& lexer);

// A whole declaration, up to and including its semicolon.
std::vector<Variable> parse_variables(Lexer& lexer);
// Passes over a declaration that the simulator lacks, so that only the code that uses it fails.
std::vector<Variable> parse_supported_variables(Lexer& lexer);

}  // namespace kernelproof::sim::ptx
