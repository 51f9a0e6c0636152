// Runs the warps of one block in turn, and brings them through its barriers.
#pragma once

#include "sim/machine/scheduler.h"
#include "sim/ptx/program.h"

namespace kernelproof::sim::ptx {

// The program and the parameters must outlive the runner.
std::unique_ptr<BlockRunner> make_block_runner(BlockContext& context, const Program& program,
                                               const std::vector<uint8_t>& parameters);

}  // namespace kernelproof::sim::ptx
