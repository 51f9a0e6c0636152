// It moves bytes, so it knows no dtype.
#pragma once

#include "core/backend.h"
#include "core/rows.h"

namespace kp {

// Row p of `out` is row sources[first + p] of `input`. It is 0 for a negative source, and from
// `end` on. With `starts`, first and end are its entries first_expert and end_expert.
struct MoeExpandParams {
  int64_t entries, tokens, row_bytes;
  Rows out, input;
  Indices sources, starts;
  int64_t first_expert, end_expert;

  KP_INLINE int64_t source_of(int64_t row) const {
    const int64_t first = starts ? starts[first_expert] : 0;
    const int64_t end = starts ? starts[end_expert] : entries;
    const bool exists = first >= 0 && first < entries - row && first + row < end;
    return exists ? sources[first + row] : -1;
  }
};
KP_KERNEL void moe_expand_input(const MoeExpandParams&, const Context&);

}  // namespace kp
