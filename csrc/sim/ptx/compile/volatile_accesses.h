// Whether `volatile` in shared memory is meant to synchronise, or only hides a missing barrier.
#pragma once

#include "sim/ptx/program.h"

namespace kernelproof::sim::ptx {

// Threads can hand data over through a flag only if one can wait for it. In a kernel that has no
// fence, no shared atomic and no volatile load in a loop, volatile accesses become plain, and race.
void expose_volatile_races(Program& program);

}  // namespace kernelproof::sim::ptx
