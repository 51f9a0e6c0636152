#include "sim/ptx/compile/strong_accesses.h"

#include <algorithm>
#include <utility>

namespace kernelproof::sim::ptx {
namespace {

using Registers = std::vector<bool>;

template <class Visit>
void for_each_instruction(Program& program, Visit visit) {
  for (auto block = program.blocks.rbegin(); block != program.blocks.rend(); ++block) {
    visit(block->last);
    std::for_each(block->code.rbegin(), block->code.rend(), visit);
  }
}

// Adds the registers that these are computed from.
Registers with_sources(Program& program, Registers registers) {
  for (bool grew = true; std::exchange(grew, false);) {
    registers[kZero] = false;
    for_each_instruction(program, [&](const Instruction& in) {
      if (std::none_of(in.dst, std::end(in.dst), [&](Reg reg) { return reg && registers[reg]; })) {
        return;
      }
      for (const Reg reg : in.src) grew |= reg && !registers[reg], registers[reg] = true;
      grew |= in.guard && !registers[in.guard], registers[in.guard] = true;
    });
  }
  return registers;
}

// What may decide whether a loop goes on. A value that is put by in memory is lost from sight.
Registers that_end_loops(Program& program) {
  Registers registers(program.kinds.size());
  for (uint32_t header = 0; header < program.blocks.size(); ++header) {
    for (const uint32_t first : program.blocks[header].successors()) {
      for (uint32_t index = first; index <= header; ++index) {
        const BasicBlock& block = program.blocks[index];
        for (const uint32_t next : block.successors()) {
          if (next < first || next > header) registers[block.last.guard] = true;
        }
      }
    }
  }
  for_each_instruction(program, [&](const Instruction& in) {
    if (!in.is_store || in.is_volatile || in.space == Space::Global) return;
    for (int index = 1; index <= 4; ++index) registers[in.src[index]] = true;
  });
  return with_sources(program, std::move(registers));
}

// Those, and what decides whether an instruction runs, or where a load looks.
Registers that_decide(Program& program, Registers registers) {
  for_each_instruction(program, [&](const Instruction& in) {
    registers[in.guard] = true;
    if (in.dst[0] && in.space != Space::Generic) registers[in.src[0]] = true;
  });
  return with_sources(program, std::move(registers));
}

bool gives_any(const Instruction& in, const Registers& registers) {
  return std::any_of(in.dst, std::end(in.dst), [&](Reg reg) { return reg && registers[reg]; });
}

void expose_volatile_races(Program& program, const std::vector<Instruction*>& strong) {
  if (std::none_of(strong.begin(), strong.end(), [](auto in) { return in->is_volatile; })) return;
  const Habits& habits = program.listing->habits;
  const Registers end_loops = that_end_loops(program), decide = that_decide(program, end_loops);
  const bool has_fence = habits.has_block_fence || habits.has_device_fence;
  const auto may_wait_in = [&](Space space) {
    return std::any_of(strong.begin(), strong.end(), [&](const Instruction* in) {
      const bool may_poll =
          has_fence || !in->is_volatile ? gives_any(*in, decide) : gives_any(*in, end_loops);
      return may_poll && (in->space == space || in->space == Space::Generic);
    });
  };
  const bool waits_in_shared = may_wait_in(Space::Shared);
  for (Instruction* in : strong) {
    if (!in->is_volatile) continue;
    if (in->space == Space::Shared && !waits_in_shared) in->access = kPlain;
    if (in->space == Space::Global && !in->is_store && !gives_any(*in, decide)) {
      in->access = kUncached;
    }
  }
}

}  // namespace

void settle_strong_accesses(Program& program) {
  std::vector<Instruction*> strong;
  Registers is_read(program.kinds.size());
  for_each_instruction(program, [&](Instruction& in) {
    if (in.access & kStrong) strong.push_back(&in);
    for (const Reg reg : in.src) is_read[reg] = true;
  });
  expose_volatile_races(program, strong);

  Habits& habits = program.listing->habits;
  bool loads = false, stores = false;
  for (Instruction* in : strong) {
    if (!(in->access & kStrong)) continue;
    if (in->space != Space::Shared) loads |= (in->access & kObserves) != 0, stores |= in->is_store;
    if (gives_any(*in, is_read)) in->access |= kObserves;
    habits.observes |= (in->access & kObserves) != 0;
    habits.reads_global_flags |= in->access & kObserves && in->space != Space::Shared;
  }
  habits.has_relaxed_flags = loads && stores;
  // A wait may end with an acquire whose value it knows already.
  for (Instruction* in : strong) {
    if (habits.observes && in->acquires) in->access |= kObserves;
  }
}

}  // namespace kernelproof::sim::ptx
