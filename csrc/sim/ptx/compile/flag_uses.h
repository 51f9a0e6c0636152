// Which accesses depend on what a thread reads from a flag.
#pragma once

#include "sim/ptx/program.h"

namespace kernelproof::sim::ptx {

// A flag that is read once may not be set yet. So it orders only the accesses that run, or have
// their addresses, because of its value, unless the kernel has a loop that waits for a flag and
// cannot give up. Sets Site::heeds_flags and Habits::waits. Registers must still be virtual.
void trace_flag_uses(Program& program);

}  // namespace kernelproof::sim::ptx
