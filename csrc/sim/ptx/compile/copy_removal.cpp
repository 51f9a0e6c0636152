#include "sim/ptx/compile/copy_removal.h"

#include <algorithm>
#include <numeric>

#include "sim/ptx/isa/isa.h"

namespace kernelproof::sim::ptx {

// The copy must be written nowhere else. Its source must be fixed, or else be written only earlier
// in that block, with nothing between the two that reads the copy.
void remove_copies(Program& program) {
  const size_t count = program.kinds.size();
  std::vector<uint32_t> writes(count), written_at(count), read_at(count);
  for (const BasicBlock& block : program.blocks) {
    for (const Instruction& in : block.code) {
      for (const Reg reg : in.dst) ++writes[reg];
    }
    for (const Reg reg : block.last.dst) ++writes[reg];
  }

  std::vector<bool> is_fixed(count);
  is_fixed[kZero] = true;
  for (const Preset& preset : program.presets)
    is_fixed[preset.reg] = preset.source != Special::Frame;

  const Handler copies[] = {copy_of(RegKind::Narrow).run, copy_of(RegKind::Wide).run};
  std::vector<Reg> names(count);
  std::iota(names.begin(), names.end(), 0);
  uint32_t position = 0;
  for (BasicBlock& block : program.blocks) {
    const uint32_t start = ++position;
    const auto is_needless = [&](const Instruction& in) {
      const Reg from = in.src[0], to = in.dst[0];
      ++position;
      const bool renames =
          std::count(copies, copies + 2, in.run) && in.guard == kZero && writes[to] == 1 &&
          read_at[to] < start &&
          (is_fixed[names[from]] || (writes[from] == 1 && written_at[from] > start)) &&
          program.kinds[from] == program.kinds[to];
      if (renames) names[to] = names[from];
      for (const Reg reg : in.src) read_at[reg] = position;
      for (const Reg reg : in.dst) written_at[reg] = position;
      return renames;
    };
    std::vector<Instruction> kept;
    std::remove_copy_if(block.code.begin(), block.code.end(), std::back_inserter(kept),
                        is_needless);
    block.code = std::move(kept);
  }

  for (BasicBlock& block : program.blocks) {
    for (Instruction& in : block.code) {
      for (Reg& reg : in.src) reg = names[reg];
    }
    for (Reg& reg : block.last.src) reg = names[reg];
  }
}

}  // namespace kernelproof::sim::ptx
