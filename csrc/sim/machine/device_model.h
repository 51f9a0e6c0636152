// What a front end says about the chip that it stands in for.
#pragma once

#include <cstdint>

namespace kernelproof::sim {

struct Dim3 {
  uint32_t x = 1, y = 1, z = 1;

  uint64_t volume() const { return uint64_t{x} * y * z; }
  bool fits(Dim3 limit) const {
    return x && y && z && x <= limit.x && y <= limit.y && z <= limit.z;
  }

  // The coordinates of the element with this linear index, x varying fastest.
  Dim3 at(uint64_t index) const {
    return {uint32_t(index % x), uint32_t(index / x % y), uint32_t(index / x / y)};
  }
};

constexpr uint32_t kMaxBlockThreads = 1024;
constexpr uint32_t kMaxBlockWarps = 32;

struct DeviceModel {
  uint32_t warp_size;  // a power of two, from kMaxBlockThreads / kMaxBlockWarps to kMaxLanes
  uint32_t shared_banks;
  uint32_t multiprocessors;
  uint32_t threads_per_multiprocessor;
  uint32_t blocks_per_multiprocessor;
  uint32_t shared_bytes_per_multiprocessor;
  uint32_t reserved_shared_bytes_per_block;
  uint64_t memory_bytes;
  Dim3 max_grid;
  Dim3 max_block;

  // How many blocks of this size one multiprocessor holds at a time.
  uint32_t resident_blocks(uint32_t threads, uint64_t shared_bytes) const {
    const uint32_t warps = (threads + warp_size - 1) / warp_size;
    const uint64_t shared = shared_bytes + reserved_shared_bytes_per_block;
    uint32_t blocks = threads_per_multiprocessor / warp_size / warps;
    if (blocks > blocks_per_multiprocessor) blocks = blocks_per_multiprocessor;
    if (blocks * shared > shared_bytes_per_multiprocessor) {
      blocks = shared_bytes_per_multiprocessor / shared;
    }
    return blocks;
  }
};

}  // namespace kernelproof::sim
