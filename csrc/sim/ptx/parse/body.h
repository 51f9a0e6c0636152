// The statements of one function.
#pragma once

#include <map>
#include <vector>

#include "sim/machine/listing.h"
#include "sim/ptx/parse/module.h"

namespace kernelproof::sim::ptx {

struct Operand {
  enum Kind { Name, Number, Address, Vector, List, Pair } kind = Name;
  std::string_view name;  // of a Name, or an Address's base if it has one
  Literal value;          // a Number, or the offset that is added to a name
  bool negated = false;
  std::vector<Operand> elements;  // {a, b} is a Vector, (a, b) a List and a|b a Pair
};

struct Statement {
  std::string_view label;  // if set, the statement is nothing else
  std::optional<Operand> guard;
  std::string_view opcode;
  std::vector<std::string_view> modifiers;
  std::vector<Operand> operands;
  uint32_t scope = 0;
  Site site;  // its files are numbered as in the module
};

struct Scope {
  uint32_t parent = 0;  // scope 0 is the function's own, and holds its parameters
  std::map<std::string_view, Variable> variables, register_ranges;
  std::map<std::string_view, uint32_t> labels;  // to statements
  std::map<std::string_view, std::vector<std::string_view>> branch_tables;
};

struct Body {
  std::vector<Scope> scopes;
  std::vector<Statement> statements;
};

Body parse_body(const Module& module, const Function& function);

}  // namespace kernelproof::sim::ptx
