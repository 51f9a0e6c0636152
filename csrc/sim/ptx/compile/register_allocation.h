// Packs virtual registers into few rows, so that a warp's registers stay in the host's cache.
#pragma once

#include "sim/ptx/program.h"

namespace kernelproof::sim::ptx {

// A temporary lives within one PTX instruction, so even a guarded write starts its life.
void allocate_registers(Program& program, const std::vector<bool>& is_temporary);

}  // namespace kernelproof::sim::ptx
