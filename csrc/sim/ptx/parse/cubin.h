// The one thing that the simulator takes from machine code: how many registers a kernel needs.
#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace kernelproof::sim::ptx {

// Empty if `cubin` is. Throws if it is damaged.
std::map<std::string, uint32_t, std::less<>> registers_by_kernel(std::string_view cubin);

}  // namespace kernelproof::sim::ptx
