// What the simulator takes from NVIDIA's machine code. It decodes none of it.
#pragma once

#include "sim/machine/elf.h"
#include "sim/ptx/parse/fatbin.h"

namespace kernelproof::sim::ptx {

std::map<std::string, uint32_t, std::less<>> registers_by_kernel(const Elf& cubin);

// A cubin with line information carries the PTX that it was made from. Fills in `code` if so.
void recover_ptx(const Elf& cubin, Code& code);

}  // namespace kernelproof::sim::ptx
