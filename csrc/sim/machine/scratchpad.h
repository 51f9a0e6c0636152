// A small memory that knows which of its bytes are undefined.
#pragma once

#include <algorithm>
#include <vector>

#include "sim/machine/pattern.h"

namespace kernelproof::sim {

// Offsets must be in range, and aligned to the size.
class Scratchpad {
 public:
  explicit Scratchpad(size_t bytes) : bytes_(bytes), undefined_(bytes / kMaxAccessBytes + 1) {}

  void forget() { std::fill(undefined_.begin(), undefined_.end(), uint16_t(~0)); }
  uint8_t* at(size_t offset) { return bytes_.data() + offset; }

  uint32_t undefined(size_t offset, uint32_t size) const {
    return undefined_[offset / kMaxAccessBytes] >> offset % kMaxAccessBytes & ((1u << size) - 1);
  }

  void set_undefined(size_t offset, uint32_t size, uint32_t which) {
    uint16_t& chunk = undefined_[offset / kMaxAccessBytes];
    const uint32_t shift = offset % kMaxAccessBytes;
    chunk = (chunk & ~(((1u << size) - 1) << shift)) | which << shift;
  }

  void load(size_t offset, uint32_t size, int lane, Payload& payload) {
    copy_element(payload.bytes + lane * size, at(offset), size);
    payload.mark_undefined(lane, undefined(offset, size));
  }

  void load(const Access& access, Pattern pattern, Payload& payload) {
    if (!access.lanes) return;
    const uint8_t* const bytes = bytes_.data();
    const uint64_t* const address = access.address;
    const int first = first_lane(access.lanes), count = lane_count(access.lanes);
    uint32_t any_undefined = 0;
    with_constant_size(access.size, [&](auto size) {
      uint8_t* const to = payload.bytes + first * size;
      if (pattern.is_broadcast(access.lanes)) {
        uint8_t element[kMaxAccessBytes];
        std::memcpy(element, bytes + address[first], size);
#pragma GCC unroll 8
        for (int lane = 0; lane < count; ++lane)
          std::memcpy(to + size_t{size} * lane, element, size);
      } else {
        for (int lane : EachLane(access.lanes)) {
          std::memcpy(payload.bytes + lane * size, bytes + address[lane], size);
        }
      }
      for (int lane : EachLane(access.lanes & ~pattern.repeats)) {
        any_undefined |= undefined(address[lane], size);
      }
    });
    for (int lane : EachLane(any_undefined ? access.lanes : 0)) {
      payload.mark_undefined(lane, undefined(address[lane], access.size));
    }
  }

  void store(size_t offset, uint32_t size, int lane, const Payload& payload) {
    copy_element(at(offset), payload.bytes + lane * size, size);
    set_undefined(offset, size, payload.undefined_in(lane));
  }

 private:
  std::vector<uint8_t> bytes_;
  std::vector<uint16_t> undefined_;  // one bit per byte
};

}  // namespace kernelproof::sim
