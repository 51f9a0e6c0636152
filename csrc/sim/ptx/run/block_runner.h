// Runs the warps of one block in turn, and brings them through its barriers.
#pragma once

#include "sim/machine/scheduler.h"
#include "sim/ptx/run/warp.h"

namespace kernelproof::sim::ptx {

// The program and the arguments must outlive the runner.
std::unique_ptr<BlockRunner> make_block_runner(BlockContext& context, Cluster& cluster,
                                               const Program& program, const Arguments& arguments);

}  // namespace kernelproof::sim::ptx
