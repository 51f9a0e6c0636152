// It moves bytes, so it knows no dtype.
#pragma once

#include "core/backend.h"

namespace kp {

// In every layer, block src[s] goes to the blocks dst[cum_sum[s - 1]] to dst[cum_sum[s] - 1].
// A layer's two addresses may be equal.
struct BlockCopyParams {
  int64_t layers, sources, destinations;
  int64_t blocks, block_bytes, block_stride;  // the stride is in bytes, and may be negative
  const int64_t *key_caches, *value_caches;   // each layer's address
  bool addresses_on_host;                     // and then they last only as long as the call
  const int32_t *src, *dst, *cum_sum;
};
KP_KERNEL void block_copy(const BlockCopyParams&, const Context&);

}  // namespace kp
