// The memory that each thread of a block has to itself: its stack.
#pragma once

#include "sim/machine/bounds.h"
#include "sim/machine/scratchpad.h"

namespace kernelproof::sim {

class PrivateMemory {
 public:
  PrivateMemory(BlockContext& block, uint32_t bytes_per_thread)
      : block_(block),
        size_(bytes_per_thread),
        stride_((size_ + kMaxAccessBytes - 1) & -kMaxAccessBytes),
        memory_(stride_ * block.launch.shape.block.volume()) {}

  void begin_block() { memory_.forget(); }

  void load(const Access& access, Payload& payload) {
    const Access valid = within_bounds(block_, access, size_, "local read");
    zero_lanes(payload, access.lanes & ~valid.lanes, access.size);
    for (int lane : EachLane(valid.lanes))
      memory_.load(place(valid, lane), valid.size, lane, payload);
  }

  void store(const Access& access, const Payload& payload) {
    const Access valid = within_bounds(block_, access, size_, "local write");
    for (int lane : EachLane(valid.lanes))
      memory_.store(place(valid, lane), valid.size, lane, payload);
  }

  // Unchecked: for a front end's own calling convention.
  void copy(uint32_t thread, uint32_t to, uint32_t from, uint32_t bytes) {
    const size_t base = thread * stride_;
    for (uint32_t byte = 0; byte < bytes; ++byte) {
      *memory_.at(base + to + byte) = *memory_.at(base + from + byte);
      memory_.set_undefined(base + to + byte, 1, memory_.undefined(base + from + byte, 1));
    }
  }

 private:
  size_t place(const Access& access, int lane) const {
    return (access.first_thread + lane) * stride_ + access.address[lane];
  }

  BlockContext& block_;
  const uint32_t size_;
  const size_t stride_;
  Scratchpad memory_;
};

}  // namespace kernelproof::sim
