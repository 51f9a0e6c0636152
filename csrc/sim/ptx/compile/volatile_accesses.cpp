#include "sim/ptx/compile/volatile_accesses.h"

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

}  // namespace

void expose_volatile_races(Program& program) {
  if (program.has_fence) return;
  std::vector<Instruction*> volatiles;
  for (uint32_t block = 0; block < program.blocks.size(); ++block) {
    bool loads = false;
    for (Instruction& in : program.blocks[block].code) {
      if (in.access != AccessKind::Strong || in.space == Space::Global) continue;
      if (!in.is_volatile || in.space != Space::Shared) return;
      volatiles.push_back(&in);
      loads |= in.dst[0] != kZero;
    }
    if (loads && may_repeat(program, block)) return;
  }
  for (Instruction* in : volatiles) in->access = AccessKind::Plain;
}

}  // namespace kernelproof::sim::ptx
