// Turns one function's statements into basic blocks, and resolves its names.
#pragma once

#include "sim/ptx/compile/linker.h"
#include "sim/ptx/parse/body.h"

namespace kernelproof::sim::ptx {

class FunctionBuilder {
 public:
  FunctionBuilder(Linker& linker, const Function& function, uint32_t number)
      : linker(linker),
        function(function),
        number_(number),
        body_(parse_body(linker.module, function)) {}

  // Returns the entry block.
  uint32_t build();

  std::optional<Reg> find_register(std::string_view name, uint32_t scope);
  std::optional<Placement> find_variable(std::string_view name, uint32_t scope, uint32_t line);
  uint32_t find_label(std::string_view name, uint32_t scope, uint32_t line);
  std::vector<uint32_t> find_branch_table(std::string_view name, uint32_t scope, uint32_t line);

  BasicBlock& block() { return linker.program.blocks[current_]; }
  uint32_t new_block();
  // Ends the current block, and goes on in `next`, or in a new one.
  void end_block(Ending ending, const Instruction& last, std::vector<uint32_t> targets = {},
                 std::optional<uint32_t> next = {});
  // After an unconditional jump: what follows belongs to no block until the next label.
  void begin_unreachable() { current_ = new_block(); }
  // The condition code of add.cc and its kin.
  Reg carry_flag() {
    return carry_ ? carry_ : carry_ = linker.new_register(RegKind::Narrow, false);
  }

  // What to add to the address of a local variable.
  Reg frame() {
    return function.is_kernel ? kZero : linker.preset(RegKind::Narrow, Special::Frame, 0);
  }

  // Whether all lanes are known to be together here.
  bool converged = false;

  Linker& linker;
  const Function& function;

 private:
  const Variable* find_declaration(std::string_view name, uint32_t scope) const;
  void lower(const Statement& statement);
  Statement implicit(std::string_view opcode) const;

  const uint32_t number_;
  const Body body_;
  uint32_t current_ = 0;
  Reg carry_ = kZero;
  std::map<std::pair<const Variable*, std::string_view>, Reg> registers_;
  std::map<const Variable*, Placement> placements_;
  std::map<uint32_t, uint32_t> label_blocks_;  // by statement
};

}  // namespace kernelproof::sim::ptx
