// What NVIDIA's chips have in common, and what they say of themselves.
#pragma once

#include "sim/abi/common/runtime.h"

namespace kernelproof::sim::abi {

constexpr int kCudaVersion = 13000;
constexpr uint32_t kRegistersPerMultiprocessor = 64 << 10;
constexpr uint32_t kDefaultSharedBytes = 48 << 10;  // of a block, unless its kernel asks for more
constexpr uint32_t kConstantBytes = 64 << 10;
constexpr uint32_t kGridWorkspaceBytes = 8;  // a size and a counter, for cooperative groups

inline const Chip& nvidia_chip() { return runtime().machine.chip(Vendor::Nvidia); }
inline std::string device_name() {
  return text({"kernelproof simulator (", nvidia_chip().name, ")"});
}

// By the numbers of cudaDeviceAttr, which are the driver's too.
int attribute_value(int device, int attribute);

// Each quarter of the register file holds whole warps, whose threads get registers in eights.
inline uint32_t warps_that_fit(uint32_t registers_per_thread) {
  const DeviceModel& model = nvidia_chip().model;
  if (registers_per_thread == 0) return model.threads_per_multiprocessor / model.warp_size;
  const uint64_t per_warp = (registers_per_thread + 7ull) / 8 * 8 * model.warp_size;
  return kRegistersPerMultiprocessor / 4 / per_warp * 4;
}

}  // namespace kernelproof::sim::abi
