// The simulated chip: the limits of compute capability 8.0, with as many multiprocessors as an
// H100.
#pragma once

#include "sim/machine/device_model.h"

namespace kernelproof::sim::api {

constexpr int kArchitecture = 80;
constexpr uint32_t kRegistersPerMultiprocessor = 64 << 10;
constexpr uint32_t kDefaultSharedBytes = 48 << 10;  // of a block, unless its kernel asks for more
constexpr uint32_t kMaxSharedBytes = 163 << 10;
constexpr uint32_t kConstantBytes = 64 << 10;
constexpr uint32_t kGridWorkspaceBytes = 8;  // a size and a counter, for cooperative groups

constexpr DeviceModel kChip{
    /*warp_size=*/32,
    /*shared_banks=*/32,
    /*multiprocessors=*/132,
    /*threads_per_multiprocessor=*/2048,
    /*blocks_per_multiprocessor=*/32,
    /*shared_bytes_per_multiprocessor=*/164 << 10,
    /*reserved_shared_bytes_per_block=*/1 << 10,
    /*memory_bytes=*/80ull << 30,
    /*max_grid=*/{0x7FFFFFFF, 65535, 65535},
    /*max_block=*/{1024, 1024, 64},
};

// Each quarter of the register file holds whole warps, whose threads get registers in eights.
constexpr uint32_t warps_that_fit(uint32_t registers_per_thread) {
  if (registers_per_thread == 0) return kChip.threads_per_multiprocessor / kChip.warp_size;
  const uint64_t per_warp = (registers_per_thread + 7ull) / 8 * 8 * kChip.warp_size;
  return kRegistersPerMultiprocessor / 4 / per_warp * 4;
}

}  // namespace kernelproof::sim::api
