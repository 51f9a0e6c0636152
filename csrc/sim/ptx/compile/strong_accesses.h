// Which atomic and volatile accesses can synchronise, and which only hide a missing barrier.
#pragma once

#include "sim/ptx/program.h"

namespace kernelproof::sim::ptx {

// An atomic whose result is not used tells its thread nothing. A volatile load of global memory
// that decides nothing reads data, not a flag, and so counts as plain. So do all volatile accesses
// to shared memory, unless a thread may wait for a flag there. Registers must still be virtual.
void settle_strong_accesses(Program& program);

}  // namespace kernelproof::sim::ptx
