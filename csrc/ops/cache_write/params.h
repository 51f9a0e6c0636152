// It moves bytes, so it knows no dtype.
#pragma once

#include "core/backend.h"
#include "core/rows.h"

namespace kp {

// The keys or the values, and the cache that they go to.
struct CacheWrite {
  Heads source;
  Heads cache;  // its "tokens" are the slots: block · block size + offset
  int64_t head_bytes;
};

// Token t goes to slot slots[t]. Negative slots are skipped.
struct ReshapePagedCacheParams {
  int64_t tokens, capacity;
  Indices slots;
  CacheWrite key, value;
  const char *op = "reshape_paged_cache", *slots_name = "slot_ids";
};
KP_KERNEL void reshape_paged_cache(const ReshapePagedCacheParams&, const Context&);

}  // namespace kp
