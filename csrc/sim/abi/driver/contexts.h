// A context's handle is its device's number, plus 1.
#pragma once

#include "sim/abi/common/runtime.h"

namespace kernelproof::sim::abi {

inline void* context_of(int device) { return pointer_to(device + 1); }

inline int device_of(Runtime& cuda, const void* context) {
  require(address_of(context) - 1 < uint64_t(cuda.machine.devices), Status::DeviceUninitialized,
          "the context does not exist");
  return address_of(context) - 1;
}

}  // namespace kernelproof::sim::abi
