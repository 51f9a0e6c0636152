// Sequences that lie end to end, each with a slot in a pool of states.
#pragma once

#include "core/rows.h"

namespace kp {

struct TokenRun {
  int64_t first, count;
};

// A CPU refuses index values out of range. A GPU clamps the starts, and takes a sequence whose slot
// does not exist for padding. The outputs of padding, and of tokens in no sequence, are 0.
struct Sequences {
  int64_t count, tokens;  // of all
  Indices starts;         // [count + 1]; without them, the lengths are equal
  Indices slots;          // [count, slots_each]; without them, a sequence's slot is its number
  int64_t slots_each, pool, pad_slot;
  Indices accepted;  // [count], of the tokens that were last speculated

  // The tokens before the first sequence and after the last are runs `count` and `count + 1`.
  KP_INLINE int64_t runs() const { return count + (starts ? 2 : 0); }
  KP_INLINE TokenRun run(int64_t n) const {
    if (!starts) return {tokens / count * n, tokens / count};
    const int64_t first = n == count ? 0 : start(n < count ? n : count);
    const int64_t end = n < count ? start(n + 1) : n == count ? start(0) : tokens;
    return {first, end > first ? end - first : 0};
  }

  // Negative for padding.
  KP_INLINE int64_t slot(int64_t n, int64_t column = 0) const {
    if (n >= count || column < 0 || column >= slots_each) return -1;
    const int64_t slot = slots ? slots[n * slots_each + column] : n;
    return slot < pool && slot != pad_slot ? slot : -1;
  }

  KP_INLINE int64_t last_accepted(int64_t n) const {
    return accepted && n < count ? accepted[n] - 1 : 0;
  }

 private:
  KP_INLINE int64_t start(int64_t n) const {
    const int64_t given = starts[n];
    return given < 0 ? 0 : given > tokens ? tokens : given;
  }
};

}  // namespace kp
