#include "sim/ptx/compile/replicas.h"

namespace kernelproof::sim::ptx {

void find_replicas(Program& program) {
  // By register: the bits of the lane number that its value does not depend on, or will not once
  // it has been combined with the lane's own.
  std::vector<uint8_t> combined(program.kinds.size()), fetched(combined), offsets(combined);
  for (const Preset& preset : program.presets) {
    if (preset.source == Special::Constant) offsets[preset.reg] = preset.value % kWarpSize;
  }
  for (BasicBlock& block : program.blocks) {
    for (Instruction& in : block.code) {
      const Reg dst = in.dst[0];
      if (in.is_store) {
        in.replicas = kWarpSize - 1;
        for (int index = 1; index <= 4 && in.src[index]; ++index) {
          in.replicas &= combined[in.src[index]];
        }
      } else if (in.flow == Flow::Own) {
        combined[dst] = fetched[dst] = 0;
      } else if (in.src[1] == kZero) {
        combined[dst] = combined[in.src[0]], fetched[dst] = fetched[in.src[0]];
      } else {
        combined[dst] = fetched[in.src[0]] | fetched[in.src[1]] | fetched[in.src[2]];
        fetched[dst] = 0;
      }
    }
    const Instruction& last = block.last;
    if (last.is_butterfly) {
      fetched[last.dst[0]] = combined[last.src[0]] | offsets[last.src[2]];
      combined[last.dst[0]] = 0;
    }
  }
}

}  // namespace kernelproof::sim::ptx
