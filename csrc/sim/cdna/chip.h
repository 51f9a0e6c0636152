// What all of AMD's chips here have in common.
#pragma once

#include "sim/machine/chips.h"

namespace kernelproof::sim::cdna {

constexpr int kLanes = 64;

}  // namespace kernelproof::sim::cdna
