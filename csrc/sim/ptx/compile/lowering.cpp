#include "sim/ptx/compile/lowering.h"

#include <algorithm>

#include "sim/machine/text.h"
#include "sim/ptx/isa/isa.h"

namespace kernelproof::sim::ptx {

Lowering::Lowering(FunctionBuilder& builder, const Statement& statement)
    : builder(builder), statement(statement), modifiers_(statement.modifiers) {
  blank_.site = builder.linker.add_site(statement.site);
  builder.block().sites.push_back(blank_.site);
  if (statement.guard) {
    Operand predicate = *statement.guard;
    predicate.negated = false;
    blank_.guard = read(predicate, Type::Pred);
    blank_.guard_flip = statement.guard->negated ? kAllLanes : 0;
  }
}

void Lowering::finish() {
  if (!modifiers_.empty()) unsupported();
  if (operands_used_ < operand_count()) malformed("it has too many operands");
  rejoin();
}

void Lowering::rejoin() {
  if (rejoin_) builder.end_block(Ending::Jump, blank_, {}, rejoin_);
}

void Lowering::unsupported() const {
  std::string name(statement.opcode);
  for (const std::string_view modifier : statement.modifiers) name += text({".", modifier});
  ptx::unsupported(statement.site.position, "the instruction `" + name + "`");
}

void Lowering::malformed(const std::string& what) const {
  ptx::malformed(statement.site.position, text({"in `", statement.site.instruction, "`, ", what}));
}

bool Lowering::take(std::string_view modifier) {
  const auto found = std::find(modifiers_.begin(), modifiers_.end(), modifier);
  if (found == modifiers_.end()) return false;
  modifiers_.erase(found);
  return true;
}

void Lowering::need(std::string_view modifier) { need_one({modifier}); }

int Lowering::choose(Words modifiers) {
  for (const std::string_view& modifier : modifiers) {
    if (take(modifier)) return &modifier - modifiers.begin();
  }
  return -1;
}

int Lowering::need_one(Words modifiers) {
  const int index = choose(modifiers);
  if (index < 0) unsupported();
  return index;
}

Type Lowering::take_type() {
  for (const std::string_view modifier : modifiers_) {
    if (const std::optional<Type> type = type_named(modifier)) return take(modifier), *type;
  }
  unsupported();
}

Type Lowering::take_type(std::initializer_list<Type> allowed) {
  const Type type = take_type();
  if (std::find(allowed.begin(), allowed.end(), type) == allowed.end()) unsupported();
  return type;
}

Space Lowering::take_space() {
  for (const std::string_view modifier : modifiers_) {
    const std::optional<Space> space = space_named(modifier);
    if (space && space != Space::Reg) return take(modifier), *space;
  }
  return Space::Generic;
}

const Operand& Lowering::operand(size_t index) {
  if (index >= operand_count()) malformed("an operand is missing");
  operands_used_ = std::max(operands_used_, index + 1);
  return statement.operands[index];
}

std::vector<Operand> Lowering::elements(size_t index, size_t count) {
  const Operand& group = operand(index);
  if (group.kind != Operand::Vector && count == 1) return {group};
  if (group.kind != Operand::Vector || group.elements.size() != count) {
    malformed(text({"operand ", index + 1, " should have ", count, " elements"}));
  }
  return group.elements;
}

uint64_t Lowering::integer(size_t index) {
  const Operand& number = operand(index);
  if (number.kind != Operand::Number)
    malformed(text({"operand ", index + 1, " should be a number"}));
  return number.value.bits;
}

std::optional<RegKind> Lowering::register_kind(const Operand& operand) {
  const std::optional<Reg> reg = builder.find_register(operand.name, statement.scope);
  return reg ? std::optional(kind(*reg)) : std::nullopt;
}

Placement Lowering::variable(const Operand& operand) {
  const std::optional<Placement> placement =
      builder.find_variable(operand.name, statement.scope, statement.site.position);
  if (placement) return *placement;
  if (operand.name.substr(0, 1) == "%" && operand.name.find_first_of("0123456789") > 4) {
    ptx::unsupported(statement.site.position, text({"the special register `", operand.name, "`"}));
  }
  malformed(text({"`", operand.name, "` is not declared"}));
}

Reg Lowering::read_name(const Operand& operand, Type type) {
  if (const std::optional<Reg> reg = builder.find_register(operand.name, statement.scope)) {
    if (operand.value.bits) malformed("a register cannot have an offset here");
    return *reg;
  }
  if (const Reg special = read_special_register(*this, operand.name)) return special;
  if (type == Type::Pred) malformed(text({"`", operand.name, "` is not a predicate"}));
  const Placement placement = variable(operand);
  const RegKind wanted = kind_of(type);
  const Reg address =
      builder.linker.preset(wanted, placement.base, placement.address + operand.value.bits);
  if (placement.space != Space::Local || builder.frame() == kZero) return address;
  const Type offset_type = wanted == RegKind::Wide ? Type::U64 : Type::U32;
  return apply(add_integers(wanted),
               {address, resize(*this, builder.frame(), Type::U32, offset_type)});
}

Reg Lowering::read(const Operand& operand, Type type) {
  // Triton writes braces around single registers.
  if (operand.kind == Operand::Vector && operand.elements.size() == 1) {
    return read(operand.elements[0], type);
  }
  if (operand.negated && type != Type::Pred) malformed("only a predicate can be negated");
  if (operand.kind == Operand::Number) {
    const bool is_float = type == Type::F32 || type == Type::F64;
    uint64_t bits = is_float ? operand.value.as_float(bytes_of(type)) : operand.value.bits;
    if (type == Type::Pred) bits = (bits != 0) != operand.negated;
    return constant(bits, kind_of(type));
  }
  if (operand.kind != Operand::Name) malformed("expected a register or a number");

  Reg reg = read_name(operand, type);
  if (kind(reg) == RegKind::Wide && kind_of(type) == RegKind::Narrow) {
    reg = resize(*this, reg, Type::U64, Type::U32);
  }
  if (kind(reg) != kind_of(type)) malformed(text({"`", operand.name, "` has the wrong type"}));
  return operand.negated ? apply(negate_predicate(), {reg}) : reg;
}

Reg Lowering::target(const Operand& operand, RegKind wanted) {
  if (operand.kind == Operand::Name && operand.name == "_") return temporary(wanted);
  if (operand.kind != Operand::Name || register_kind(operand) != wanted || operand.negated ||
      operand.value.bits) {
    malformed("the destination is not a declared register of the right type");
  }
  return *builder.find_register(operand.name, statement.scope);
}

bool Lowering::redirect(Reg from, Reg to) {
  std::vector<Instruction>& code = builder.block().code;
  for (auto last = code.rbegin(); last != code.rend() && last->site == blank_.site; ++last) {
    Reg* slot = std::find(std::begin(last->dst), std::end(last->dst), from);
    if (slot != std::end(last->dst) && builder.linker.is_temporary(from)) return *slot = to, true;
    if (last->dst[0] != kZero) break;
  }
  return false;
}

void Lowering::write(const Operand& operand, Type type, Reg value) {
  if (operand.kind == Operand::Vector && operand.elements.size() == 1) {
    return write(operand.elements[0], type, value);
  }
  // Loads and conversions may have a register that is wider than their type.
  if (register_kind(operand) == RegKind::Wide && kind(value) == RegKind::Narrow) {
    value = resize(*this, value, is_signed(type) ? Type::S32 : Type::U32, Type::U64);
  }
  assign(target(operand, kind(value)), value);
}

void Lowering::assign(Reg to, Reg value) {
  if (!redirect(value, to)) redirect(apply(copy_of(kind(value)), {value}), to);
}

void Lowering::address(Instruction& instruction, const Operand& operand, Space space) {
  if (operand.kind != Operand::Address) malformed("expected an address in brackets");
  instruction.immediate = operand.value.bits;
  instruction.space = space == Space::Param && !builder.function.is_kernel ? Space::Local : space;
  if (operand.name.empty()) return;
  if (const std::optional<Reg> base = builder.find_register(operand.name, statement.scope)) {
    if (kind(*base) == RegKind::Predicate) malformed("a predicate is not an address");
    instruction.src[0] = *base;
    return;
  }

  const Placement placement = variable(operand);
  const bool on_stack = space == Space::Param && placement.space == Space::Local;
  if (space != Space::Generic && space != placement.space && !on_stack) {
    malformed(text({"`", operand.name, "` is in another state space"}));
  }
  instruction.space = placement.space;
  if (placement.space == Space::Param || placement.space == Space::Local) {
    if (placement.space == Space::Local) instruction.src[0] = builder.frame();
    instruction.immediate += placement.address;
  } else {
    instruction.src[0] = builder.linker.preset(RegKind::Wide, placement.base, placement.address);
  }
}

Reg Lowering::constant(uint64_t value, RegKind kind) {
  return builder.linker.preset(kind, Special::Constant, value);
}

Instruction Lowering::step(Handler run) const {
  Instruction instruction = blank_;
  instruction.run = run;
  return instruction;
}

Reg Lowering::apply(Op op, std::initializer_list<Reg> sources) {
  if (!op.run) unsupported();
  Instruction instruction = step(op.run);
  instruction.flow = op.flow;
  instruction.dst[0] = temporary(op.result);
  std::copy(sources.begin(), sources.end(), instruction.src);
  emit(instruction);
  return instruction.dst[0];
}

void Lowering::simple(Op op, Type type, size_t sources) {
  if (!op.run) unsupported();
  const auto source = [&](size_t index) { return index <= sources ? read(index, type) : kZero; };
  result(type, apply(op, {source(1), source(2), source(3)}));
}

void Lowering::branch_on_guard() {
  if (blank_.guard == kZero) return;
  Instruction skip = blank_;
  skip.guard_flip = ~skip.guard_flip;
  rejoin_ = builder.new_block();
  builder.end_block(Ending::Branch, skip, {*rejoin_});
  blank_.guard = kZero;
  blank_.guard_flip = kAllLanes;
}

void Lowering::converge() {
  branch_on_guard();
  if (!builder.converged) builder.end_block(Ending::Converge, blank_);
}

}  // namespace kernelproof::sim::ptx
