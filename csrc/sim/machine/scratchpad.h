// A small memory that knows which of its bytes are undefined.
#pragma once

#include <algorithm>
#include <vector>

#include "sim/machine/access.h"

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

  void store(size_t offset, uint32_t size, int lane, const Payload& payload) {
    copy_element(at(offset), payload.bytes + lane * size, size);
    set_undefined(offset, size, payload.undefined_in(lane));
  }

 private:
  std::vector<uint8_t> bytes_;
  std::vector<uint16_t> undefined_;  // one bit per byte
};

}  // namespace kernelproof::sim
