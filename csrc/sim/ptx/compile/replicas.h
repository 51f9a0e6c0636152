// Which lanes hold copies of one result, though perhaps not with the same bits.
#pragma once

#include "sim/ptx/program.h"

namespace kernelproof::sim::ptx {

// A butterfly leaves its sum in every lane, and Triton has them all store it to one place. If the
// first step is fused with a product, the copies round differently, and any of them will do.
// Sets Instruction::replicas. Registers must still be virtual.
void find_replicas(Program& program);

}  // namespace kernelproof::sim::ptx
