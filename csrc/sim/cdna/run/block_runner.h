// Runs the waves of one block in turns.
#pragma once

#include "sim/cdna/run/dispatch.h"
#include "sim/machine/scheduler.h"

namespace kernelproof::sim::cdna {

std::unique_ptr<BlockRunner> make_block_runner(BlockContext& context, const Dispatch& dispatch);

}  // namespace kernelproof::sim::cdna
