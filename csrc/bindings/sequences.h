#pragma once

#include "bindings/array.h"
#include "core/sequences.h"

namespace kp {

// Without `starts` there are `batch` sequences. Without a `pool` of states, each has its own.
inline Sequences check_sequences(int64_t batch, int64_t tokens, const Array* starts,
                                 const Array* pool, const Array* slots, const Array* accepted) {
  Sequences s{batch, tokens, {}, {}, 1, INT64_MAX, -1, {}};
  if (starts) {
    s.starts = starts->indices();
    if (starts->ndim != 1 || starts->count() == 0) starts->wrong_shape("[sequences + 1]");
    s.count = starts->count() - 1;
  }
  const std::string count = std::to_string(s.count);
  if (pool) s.pool = pool->size(0);
  if (slots) {
    s.slots = slots->indices();
    s.slots_each = slots->ndim == 2 ? slots->size(1) : 1;
    if (slots->ndim < 1 || slots->ndim > 2 || slots->size(0) != s.count || s.slots_each == 0) {
      slots->wrong_shape("a row for each of the " + count + " sequences");
    }
  } else if (pool && s.pool != s.count) {
    pool->wrong_shape("a state for each of the " + count + " sequences, as no slots are given");
  }
  if (accepted) {
    s.accepted = accepted->indices();
    accepted->expect_shape({s.count});
  }
  return s;
}

}  // namespace kp
