// The containers that device code comes in: a bare code object, or clang's bundle of several.
#pragma once

#include <string_view>

#include "sim/cdna/chip.h"

namespace kernelproof::sim::cdna {

// The image that starts here, whose length only its headers tell.
std::string_view image_at(const void* start);

// The code object for this chip. Throws if the image has none.
std::string_view code_for(const Chip& chip, std::string_view image);

}  // namespace kernelproof::sim::cdna
