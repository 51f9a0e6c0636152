// Runs the blocks of a cluster by turns. A launch without clusters has them of one block each.
#pragma once

#include "sim/machine/scheduler.h"
#include "sim/ptx/program.h"

namespace kernelproof::sim::ptx {

std::unique_ptr<BlockRunner> make_cluster_runner(BlockContext& context, const Program& program,
                                                 const Arguments& arguments);

}  // namespace kernelproof::sim::ptx
