// Whether a call's arrays can move in whole packs.
#pragma once

#include "core/rows.h"
#include "gpu/pack.h"

namespace kp::gpu {

// The bits of every address and byte count that a view is made of.
inline int64_t address_bits(int64_t bytes) { return bytes; }
inline int64_t address_bits(const void* data) { return reinterpret_cast<intptr_t>(data); }

inline int64_t address_bits(const Rows& rows) {
  int64_t bits = address_bits(rows.data);
  for (int axis = 0; axis < rows.axes; ++axis) bits |= rows.stride[axis];
  return bits;
}

inline int64_t address_bits(const Heads& heads) {
  if (heads.count == 0) return 0;
  return address_bits(heads.tokens) | (heads.count > 1 ? heads.stride : 0);
}

template <typename... Views>
bool are_aligned(const Views&... views) {
  return (address_bits(views) | ...) % kPackBytes == 0;
}

}  // namespace kp::gpu
