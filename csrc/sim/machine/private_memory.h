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
        stride_(whole_chunks(size_)),
        memory_(stride_ * lane_slots()) {}

  void begin_block() { memory_.forget(); }

  // Gives each thread at least this much, and keeps what it holds.
  void grow(uint32_t bytes_per_thread) {
    size_ = std::max(size_, bytes_per_thread);
    if (size_ <= stride_) return;
    const size_t stride = 2 * whole_chunks(size_), threads = lane_slots();
    Scratchpad larger(stride * threads);
    larger.forget();
    for (size_t chunk = 0; chunk < stride_ * threads; chunk += kMaxAccessBytes) {
      const size_t moved = chunk / stride_ * stride + chunk % stride_;
      std::memcpy(larger.at(moved), memory_.at(chunk), kMaxAccessBytes);
      larger.set_undefined(moved, kMaxAccessBytes, memory_.undefined(chunk, kMaxAccessBytes));
    }
    memory_ = std::move(larger);
    stride_ = stride;
  }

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
  static size_t whole_chunks(size_t bytes) {
    return (bytes + kMaxAccessBytes - 1) & -size_t{kMaxAccessBytes};
  }
  // A compiler may spill a register from every lane, even those that are no thread.
  size_t lane_slots() const {
    const size_t lanes = block_.launch.model.warp_size;
    return (block_.launch.shape.block.volume() + lanes - 1) & -lanes;
  }
  size_t place(const Access& access, int lane) const {
    return (access.first_thread + lane) * stride_ + access.address[lane];
  }

  BlockContext& block_;
  uint32_t size_;
  size_t stride_;
  Scratchpad memory_;
};

}  // namespace kernelproof::sim
