// Drops the moves that only give a value a second name, which are a fifth of compilers' PTX.
#pragma once

#include "sim/ptx/program.h"

namespace kernelproof::sim::ptx {

// Registers must still be virtual.
void remove_copies(Program& program);

}  // namespace kernelproof::sim::ptx
