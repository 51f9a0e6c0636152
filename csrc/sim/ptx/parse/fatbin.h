// Finding the PTX in an image: a fat binary, a cubin, or the text itself.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "sim/machine/listing.h"

namespace kernelproof::sim::ptx {

struct Location {
  SourceLine source, caller;
};

struct Code {
  std::string ptx;
  // By kernel: the registers that a thread of its machine code takes, if the image has any.
  std::map<std::string, uint32_t, std::less<>> registers;
  // For a cubin, whose PTX has lost its own: where each line of that came from.
  std::map<uint32_t, Location> locations;
  std::map<uint32_t, std::string> files;
};

// The runtime is given no length: this is the one that the image claims, cut short where the
// program's segment ends.
std::string_view image_at(const void* start);

// The code that suits a chip of this compute capability best. Throws if none can be read.
Code code_in(std::string_view image, uint32_t capability);

// The lowest compute capability that has code in an image, or in each of the fat binaries that a
// program holds in a row. 0 if they cannot be read.
uint32_t capability_needed_by(std::string_view images);

}  // namespace kernelproof::sim::ptx
