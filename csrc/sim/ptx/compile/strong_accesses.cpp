#include "sim/ptx/compile/strong_accesses.h"

#include "sim/ptx/compile/block_order.h"

namespace kernelproof::sim::ptx {
namespace {

bool may_repeat(const Program& program, uint32_t block) {
  if (program.blocks[block].function != program.blocks[program.entry].function) return true;
  for (const uint32_t next : program.blocks[block].successors()) {
    if (reachable_from(program, next)[block]) return true;
  }
  return false;
}

template <class Visit>
void for_each_strong_access(Program& program, Visit visit) {
  for (uint32_t block = 0; block < program.blocks.size(); ++block) {
    for (Instruction& in : program.blocks[block].code) {
      if (in.access & kStrong) visit(in, block);
    }
  }
}

void expose_volatile_races(Program& program, Space space) {
  bool may_signal = false;
  std::vector<Instruction*> volatiles;
  for_each_strong_access(program, [&](Instruction& in, uint32_t block) {
    if (may_signal || (in.space != space && in.space != Space::Generic)) return;
    may_signal = !in.is_volatile || in.space != space || (in.dst[0] && may_repeat(program, block));
    volatiles.push_back(&in);
  });
  if (may_signal) return;
  for (Instruction* in : volatiles) in->access = kPlain;
}

std::vector<bool> registers_read(const Program& program) {
  std::vector<bool> is_read(program.kinds.size());
  const auto note = [&](const Instruction& in) {
    for (const Reg reg : in.src) is_read[reg] = true;
  };
  for (const BasicBlock& block : program.blocks) {
    for (const Instruction& in : block.code) note(in);
    note(block.last);
  }
  is_read[kZero] = false;
  return is_read;
}

}  // namespace

void settle_strong_accesses(Program& program) {
  Habits& habits = program.listing->habits;
  if (!habits.has_block_scope && !habits.has_device_fence) {
    for (const Space space : {Space::Shared, Space::Global}) expose_volatile_races(program, space);
  }
  const std::vector<bool> is_read = registers_read(program);
  for_each_strong_access(program, [&](Instruction& in, uint32_t) {
    if (is_read[in.dst[0]]) in.access |= kObserves;
    habits.observes |= (in.access & kObserves) != 0;
  });
  // A wait may end with an acquire whose value it knows already.
  for_each_strong_access(program, [&](Instruction& in, uint32_t) {
    if (habits.observes && in.acquires) in.access |= kObserves;
  });
}

}  // namespace kernelproof::sim::ptx
