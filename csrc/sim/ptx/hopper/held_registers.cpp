#include "sim/ptx/hopper/held_registers.h"

#include <set>
#include <utility>

#include "sim/machine/text.h"
#include "sim/ptx/run/warp.h"

namespace kernelproof::sim::ptx {
namespace {

// `immediate` is the wgmma's site.
void check_not_held(Warp& warp, const Instruction& in, Mask lanes) {
  for (const auto& [site, group] : warp.products) {
    if (site != in.immediate) continue;
    return warp.report(
        FindingKind::WgmmaNotAwaited, in.site, first_lane(lanes),
        text({"a register of the wgmma at ", warp.block.program.listing->locate(site),
              " is written before wgmma.wait_group has waited for it"}));
  }
}

bool is_named(const Program& program, const Instruction& in, std::string_view opcode) {
  return program.listing->sites[in.site].instruction.compare(0, opcode.size(), opcode) == 0;
}

// Compilers copy sums around while they are in flight, and ptxas takes that out again.
std::vector<bool> sums_and_their_copies(const Program& program) {
  std::vector<bool> sums(program.kinds.size());
  for (bool grew = true; std::exchange(grew, false);) {
    for (const BasicBlock& block : program.blocks) {
      for (const Instruction& in : block.code) {
        const bool copies = (sums[in.src[0]] || sums[in.src[1]]) && is_named(program, in, "mov.");
        if (!in.dst[0] || sums[in.dst[0]] || !(copies || is_named(program, in, "wgmma."))) continue;
        grew = sums[in.dst[0]] = true;
      }
    }
  }
  return sums;
}

}  // namespace

void guard_held_registers(Program& program) {
  const auto held = std::exchange(program.held_registers, {});
  if (held.empty()) return;
  const std::vector<bool> sums = sums_and_their_copies(program);
  for (BasicBlock& block : program.blocks) {
    std::set<uint32_t> checked;  // since the last wgmma
    for (const Instruction& in : std::exchange(block.code, {})) {
      const bool is_wgmma = is_named(program, in, "wgmma.");
      if (is_wgmma) checked.clear();
      const bool copies = (sums[in.src[0]] || sums[in.src[1]]) && is_named(program, in, "mov.");
      for (const Reg reg : in.dst) {
        for (auto [it, end] = held.equal_range(reg); it != end && !is_wgmma && !copies; ++it) {
          if (checked.count(it->second)) continue;
          if (in.guard == kZero) checked.insert(it->second);
          Instruction& check = block.code.emplace_back();
          check.run = check_not_held, check.guard = in.guard, check.guard_flip = in.guard_flip;
          check.site = in.site, check.immediate = it->second;
        }
      }
      block.code.push_back(in);
    }
  }
}

}  // namespace kernelproof::sim::ptx
