#pragma once

#include "core/any_row.h"
#include "core/backend.h"

namespace kp {

// Token t's two parts go to slot slots[t], in FP8 and over their scales. Negative slots are
// skipped.
struct ScaledCacheParams {
  struct Part {
    AnyHeads source, cache;  // the cache's "tokens" are the slots
    int64_t width;
    const float* scale;
  };

  const char* op;
  int64_t tokens, capacity;
  Indices slots;
  Part first, second;
};
KP_KERNEL void write_scaled_cache(const ScaledCacheParams&, const Context&);

}  // namespace kp
