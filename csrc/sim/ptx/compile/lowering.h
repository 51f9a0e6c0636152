// What an instruction's translation works with: its modifiers, its operands, and a way to emit.
#pragma once

#include <initializer_list>

#include "sim/ptx/compile/function_builder.h"

namespace kernelproof::sim::ptx {

// A step that computes one register from others, lane by lane.
struct Op {
  Handler run = nullptr;
  RegKind result = RegKind::Narrow;
  Flow flow = Flow::Spread;
};

using Words = std::initializer_list<std::string_view>;

class Lowering {
 public:
  Lowering(FunctionBuilder& builder, const Statement& statement);
  // Refuses the instruction if a modifier or an operand was left unused: none is ever ignored.
  void finish();
  // Where `branch_on_guard` has left some lanes behind, the code goes on with all of them.
  void rejoin();
  [[noreturn]] void unsupported() const;
  [[noreturn]] void malformed(const std::string& what) const;

  // Modifiers. Each can be taken once, in any order; types come in the order written.
  bool take(std::string_view modifier);
  void need(std::string_view modifier);
  int choose(Words modifiers);  // the index of the one that is there, or -1
  int need_one(Words modifiers);
  Type take_type();
  Type take_type(std::initializer_list<Type> allowed);
  Space take_space();

  // Operands.
  size_t operand_count() const { return statement.operands.size(); }
  const Operand& operand(size_t index);
  std::vector<Operand> elements(size_t index, size_t count);  // of a vector; a scalar is one of 1
  uint64_t integer(size_t index);
  std::optional<RegKind> register_kind(const Operand& operand);
  Reg read(const Operand& operand, Type type);
  Reg read(size_t index, Type type) { return read(operand(index), type); }
  Reg target(const Operand& operand, RegKind kind);
  // `value` must not be used again: the step that computed it may be redirected to the operand.
  void write(const Operand& operand, Type type, Reg value);
  void assign(Reg to, Reg value);
  void result(Type type, Reg value) { write(operand(0), type, value); }
  Placement variable(const Operand& operand);
  // Sets the instruction's src[0], immediate and space.
  void address(Instruction& instruction, const Operand& operand, Space space);

  // Emitting.
  Reg constant(uint64_t value, RegKind kind = RegKind::Narrow);
  Reg temporary(RegKind kind) { return builder.linker.new_register(kind, true); }
  RegKind kind(Reg reg) const { return builder.linker.program.kinds[reg]; }
  Instruction step(Handler run) const;
  void emit(const Instruction& instruction) { builder.block().code.push_back(instruction); }
  Reg apply(Op op, std::initializer_list<Reg> sources);
  // result = op(operands 1 to `sources`), all of one type.
  void simple(Op op, Type type, size_t sources);

  // Turns the guard into a branch around the instruction, as steps that end a block require.
  void branch_on_guard();
  // For `.aligned` instructions, which the whole warp must execute together.
  void converge();

  FunctionBuilder& builder;
  const Statement& statement;

 private:
  Reg read_name(const Operand& operand, Type type);
  bool redirect(Reg temporary, Reg to);

  std::vector<std::string_view> modifiers_;
  size_t operands_used_ = 0;
  Instruction blank_;  // carries the site and the guard
  std::optional<uint32_t> rejoin_;
};

}  // namespace kernelproof::sim::ptx
