// Branches, calls and the ways to stop.
#include "sim/machine/text.h"
#include "sim/ptx/isa/isa.h"
#include "sim/ptx/run/warp.h"

namespace kernelproof::sim::ptx {
namespace {

// Within each lane's local memory: src[0] + src[2] is where to, src[1] + src[3] where from.
void copy_local(Warp& warp, const Instruction& in, Mask lanes) {
  for (int lane : EachLane(lanes)) {
    const auto at = [&](int side) {
      return warp.value(in.src[side], lane) + warp.value(in.src[side + 2], lane);
    };
    warp.block.local.copy(warp.first_thread + lane, at(0), at(1), in.immediate);
  }
}

void trap(Warp& warp, const Instruction& in, Mask lanes) {
  warp.fail(FindingKind::Trap, in.site, first_lane(lanes), "the kernel executed a trap");
}

void refuse(Warp& warp, const Instruction& in, Mask lanes) {
  warp.fail(FindingKind::Unsupported, in.site, first_lane(lanes),
            warp.block.program.lacking[in.immediate], Status::NotSupported);
}

enum class Direction { Give, Take };
enum class Role { Argument, Result };

void transfer_register(Lowering& to, Direction direction, const Operand& value, uint64_t slot) {
  const RegKind kind = to.register_kind(value).value_or(RegKind::Wide);
  if (kind == RegKind::Predicate) to.unsupported();
  const Type type = kind == RegKind::Wide ? Type::B64 : Type::B32;
  Instruction step = memory_step(to, type, 1, direction == Direction::Give);
  step.space = Space::Local;
  step.immediate = slot;
  if (direction == Direction::Give) {
    step.src[1] = to.read(value, type);
  } else {
    step.dst[0] = to.target(value, kind);
  }
  to.emit(step);
}

// Caller and callee hand values over through slots that depend only on their position and size.
void transfer(Lowering& to, Direction direction, Role role, const std::vector<Operand>& values) {
  constexpr uint64_t kScalarBytes = 8;
  int index = 0;
  for (const Operand& value : values) {
    const int position = role == Role::Result ? ~index++ : index++;
    const auto slot_of = [&](uint64_t bytes) {
      return to.builder.linker.transfer_slot(position, std::max(bytes, kScalarBytes),
                                             to.statement.site.position);
    };
    if (value.kind != Operand::Name || to.register_kind(value)) {
      transfer_register(to, direction, value, slot_of(kScalarBytes));
      continue;
    }
    const Placement own = to.variable(value);
    if (own.space != Space::Local) to.malformed(text({"`", value.name, "` cannot be passed"}));
    const int own_side = direction == Direction::Give;
    Instruction copy = to.step(copy_local);
    copy.src[!own_side] = to.constant(slot_of(own.bytes));
    copy.src[own_side] = to.constant(own.address);
    copy.src[own_side + 2] = to.builder.frame();
    copy.immediate = own.bytes;
    to.emit(copy);
  }
}

std::vector<Operand> names_of(const std::vector<Variable>& variables) {
  std::vector<Operand> names;
  for (const Variable& variable : variables) names.push_back({Operand::Name, variable.name});
  return names;
}

void lower_bra(Lowering& to) {
  to.take("uni");
  const uint32_t target =
      to.builder.find_label(to.operand(0).name, to.statement.scope, to.statement.site.position);
  if (to.statement.guard) return to.builder.end_block(Ending::Branch, to.step(nullptr), {target});
  to.builder.end_block(Ending::Jump, to.step(nullptr), {}, target);
  to.builder.begin_unreachable();
}

void lower_brx(Lowering& to) {
  to.need("idx");
  to.take("uni");
  to.branch_on_guard();
  Instruction jump = to.step(nullptr);
  jump.src[0] = to.read(0, Type::U32);
  to.builder.end_block(Ending::Switch, jump,
                       to.builder.find_branch_table(to.operand(1).name, to.statement.scope,
                                                    to.statement.site.position));
}

// call (results), callee, (arguments), prototype: all but the callee are optional.
void lower_call(Lowering& to) {
  to.take("uni");
  to.branch_on_guard();
  size_t next = 0;
  const auto take_list = [&] {
    const bool present = next < to.operand_count() && to.operand(next).kind == Operand::List;
    return present ? to.operand(next++).elements : std::vector<Operand>();
  };
  const std::vector<Operand> results = take_list();
  const Operand& callee = to.operand(next++);
  const std::vector<Operand> arguments = take_list();
  if (lower_builtin_call(to, callee.name, arguments, results)) return;
  if (to.register_kind(callee)) {
    to.operand(next);
    to.builder.linker.link_address_taken_functions();
  }

  Instruction call = to.step(nullptr);
  call.src[0] = to.read(callee, Type::U64);
  transfer(to, Direction::Give, Role::Argument, arguments);
  to.builder.end_block(Ending::Call, call);
  transfer(to, Direction::Take, Role::Result, results);
}

void lower_exit(Lowering& to) {
  to.branch_on_guard();
  to.builder.end_block(Ending::Exit, to.step(nullptr));
}

void lower_ret(Lowering& to) {
  to.take("uni");
  if (to.builder.function.is_kernel) return lower_exit(to);
  to.branch_on_guard();
  transfer(to, Direction::Give, Role::Result, names_of(to.builder.function.results));
  to.builder.end_block(Ending::Return, to.step(nullptr));
}

void lower_trap(Lowering& to) {
  to.branch_on_guard();
  to.emit(to.step(trap));
  lower_exit(to);
}

// Sleeping takes no time here, but lets the other warps go first.
void lower_nanosleep(Lowering& to) {
  to.read(0, to.take_type({Type::U32}));
  to.builder.block().polls = true;
}

}  // namespace

void receive_arguments(Lowering& to) {
  transfer(to, Direction::Take, Role::Argument, names_of(to.builder.function.parameters));
}

void lower_refusal(Lowering& to, std::string cause) {
  std::vector<std::string>& causes = to.builder.linker.program.lacking;
  to.branch_on_guard();
  Instruction refusal = to.step(refuse);
  refusal.immediate = causes.size();
  causes.push_back(std::move(cause));
  to.emit(refusal);
  lower_exit(to);
}

Opcodes control_opcodes() {
  return {{"bra", lower_bra},    {"brx", lower_brx},
          {"call", lower_call},  {"ret", lower_ret},
          {"exit", lower_exit},  {"trap", lower_trap},
          {"brkpt", lower_trap}, {"nanosleep", lower_nanosleep}};
}

}  // namespace kernelproof::sim::ptx
