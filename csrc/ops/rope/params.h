#pragma once

#include "core/backend.h"
#include "core/dtype.h"
#include "core/rows.h"

namespace kp {

// Rotates the first 2 · pairs elements of every head, in place.
struct RotaryEmbeddingParams {
  Float dtype, cache_dtype;  // the cache is `dtype` or fp32
  int64_t tokens, pairs, max_positions;
  Indices positions;
  Heads query, key;  // key.count is 0 without a key
  Rows cache;        // a row is `pairs` cosines, then `pairs` sines
  bool is_neox;      // pairs (i, i + pairs), else (2i, 2i + 1)
};
KP_KERNEL void rotary_embedding(const RotaryEmbeddingParams&, const Context&);

}  // namespace kp
