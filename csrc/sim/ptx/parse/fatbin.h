// Finding the PTX in a fat binary.
#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace kernelproof::sim::ptx {

// The runtime is given no length: this is the one that the image claims, cut short where the
// program's segment ends. Anything but a fat binary is taken for text.
std::string_view image_at(const void* start);

// The PTX that suits the simulated chip best. Throws if there is none that can be read.
std::string_view ptx_of(std::string_view image);

// The one thing that the simulator takes from machine code: how many registers each kernel needs.
// Empty if the image has none that is uncompressed. Throws if it is damaged.
std::map<std::string, uint32_t, std::less<>> registers_by_kernel(std::string_view image);

}  // namespace kernelproof::sim::ptx
