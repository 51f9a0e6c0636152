// Finding the PTX in a fat binary.
#pragma once

#include <string_view>

namespace kernelproof::sim::ptx {

// The runtime is given no length: this is the one that the image claims, cut short where the
// program's segment ends. Anything but a fat binary is taken for text.
std::string_view image_at(const void* start);

// The PTX that suits the simulated chip best. Throws if there is none that can be read.
std::string_view ptx_of(std::string_view image);

// The uncompressed machine code for the chip nearest to the simulated one. Empty if there is none.
std::string_view machine_code_of(std::string_view image);

}  // namespace kernelproof::sim::ptx
