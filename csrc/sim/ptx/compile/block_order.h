// The order of basic blocks, which decides where divergent lanes meet again.
#pragma once

#include "sim/ptx/program.h"

namespace kernelproof::sim::ptx {

using Edges = std::vector<std::vector<uint32_t>>;

// Sorts the blocks and drops the unreachable ones. A function comes before its callers, a block
// before those that it leads to, and a loop before its exits. A loop's header comes last in it, so
// that no lane starts the next round while another is still in this one.
void order_blocks(Program& program);

Edges predecessors_of(const std::vector<BasicBlock>& blocks);

// Which blocks control can reach from `start`, itself included, within its function.
std::vector<bool> reachable_from(const Program& program, uint32_t start);

}  // namespace kernelproof::sim::ptx
