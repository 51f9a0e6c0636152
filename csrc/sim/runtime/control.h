// What every vendor's stand-in shares with the entry points of control.cpp.
#pragma once

#include "sim/machine/machine.h"

#define KP_EXPORT extern "C" __attribute__((visibility("default")))

namespace kernelproof::sim {

// The stand-in defines this.
Machine& the_machine();

}  // namespace kernelproof::sim
