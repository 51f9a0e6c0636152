#include "sim/ptx/compile/load_uses.h"

#include <utility>

namespace kernelproof::sim::ptx {
namespace {

constexpr uint64_t kAnyOtherUse = uint64_t{1} << 63;

bool is_guarded_store(const Instruction& in) {
  return in.is_store && in.space == Space::Global && in.guard != kZero;
}

}  // namespace

void trace_load_uses(Program& program) {
  std::vector<Site>& sites = program.listing->sites;
  uint32_t stores = 0;
  for (const BasicBlock& block : program.blocks) {
    for (const Instruction& in : block.code) {
      if (is_guarded_store(in)) sites[in.site].stores = uint64_t{1} << stores++ % Site::kStoreBits;
    }
  }
  if (!stores) return;

  std::vector<uint64_t> uses(program.kinds.size());
  const auto uses_of = [&](const Instruction& in) {
    return uses[in.dst[0]] | uses[in.dst[1]] | uses[in.dst[2]] | uses[in.dst[3]];
  };
  for (bool grew = true; std::exchange(grew, false);) {
    const auto add = [&](Reg reg, uint64_t more) {
      if (reg && more & ~uses[reg]) uses[reg] |= more, grew = true;
    };
    const auto trace = [&](const Instruction& in, uint64_t of_sources) {
      for (const Reg reg : in.src) add(reg, of_sources);
      add(in.guard, kAnyOtherUse);
    };
    for (auto block = program.blocks.rbegin(); block != program.blocks.rend(); ++block) {
      const bool is_shared_out = block->ending == Ending::Collective;
      trace(block->last,
            is_shared_out ? uses_of(block->last) | Site::kThroughOtherLanes : kAnyOtherUse);
      for (auto in = block->code.rbegin(); in != block->code.rend(); ++in) {
        if (is_guarded_store(*in)) add(in->src[0], kAnyOtherUse);
        trace(*in, is_guarded_store(*in)   ? sites[in->site].stores
                   : in->flow == Flow::Own ? kAnyOtherUse
                                           : uses_of(*in));
      }
    }
  }
  for (const BasicBlock& block : program.blocks) {
    for (const Instruction& in : block.code) {
      const bool loads = in.space == Space::Global && in.dst[0] && !(in.access & kStrong);
      if (loads && !(uses_of(in) & kAnyOtherUse)) sites[in.site].stores = uses_of(in);
    }
  }
}

}  // namespace kernelproof::sim::ptx
