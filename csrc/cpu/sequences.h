#pragma once

#include "core/sequences.h"
#include "cpu/indices.h"

namespace kp::cpu {

// What an op calls them.
struct SequenceNames {
  const char *op, *starts, *slots;
};

// most_accepted(length) is how far back a sequence of that length can resume.
template <typename MostAccepted>
void check_sequences(SequenceNames names, const Sequences& s, const MostAccepted& most_accepted) {
  for (int64_t n = 0; s.starts && n <= s.count; ++n) {
    const int64_t start = s.starts[n], least = n ? s.starts[n - 1] : 0;
    if (start < least || start > s.tokens) {
      index_error(names.op, names.starts, n, start, least, s.tokens);
    }
  }
  for (int64_t i = 0; s.slots && i < s.count * s.slots_each; ++i) {
    const int64_t slot = s.slots[i];
    if (slot >= s.pool && slot != s.pad_slot) {
      index_error(names.op, names.slots, i, slot, 0, s.pool - 1);
    }
  }
  for (int64_t n = 0; s.accepted && n < s.count; ++n) {
    const int64_t length = s.run(n).count, most = most_accepted(length);
    if (length > 0 && s.slot(n) >= 0 && (s.accepted[n] < 1 || s.accepted[n] > most)) {
      index_error(names.op, "num_accepted_tokens", n, s.accepted[n], 1, most);
    }
  }
}

}  // namespace kp::cpu
