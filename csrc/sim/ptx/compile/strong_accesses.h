// Which atomic and volatile accesses can synchronise, and which only hide a missing barrier.
#pragma once

#include "sim/ptx/program.h"

namespace kernelproof::sim::ptx {

// An atomic whose result is not used tells its thread nothing. And threads can hand data over
// through a flag only if one can wait for it: in a kernel with no fence, no atomic in that memory
// and no volatile load in a loop, volatile accesses become plain. Registers must still be virtual.
void settle_strong_accesses(Program& program);

}  // namespace kernelproof::sim::ptx
