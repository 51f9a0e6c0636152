// Writes to the registers of a wgmma that is in flight.
#pragma once

#include "sim/ptx/program.h"

namespace kernelproof::sim::ptx {

// Puts a check before each instruction that writes one of Program::held_registers. Registers must
// still be virtual, since a row serves another register as soon as the wgmma has been issued.
void guard_held_registers(Program& program);

}  // namespace kernelproof::sim::ptx
