// Which stores the value of each load can reach.
#pragma once

#include "sim/ptx/program.h"

namespace kernelproof::sim::ptx {

// Sets Site::stores. Registers must still be virtual.
void trace_load_uses(Program& program);

}  // namespace kernelproof::sim::ptx
