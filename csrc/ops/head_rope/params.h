#pragma once

#include "core/any_row.h"
#include "core/backend.h"

namespace kp {

constexpr int kMostRotatedHead = 1024;

// In place, each head of q and k is normalised if it has a weight, and then its first 2 · pairs
// elements are rotated. It is rounded once.
struct HeadRopeParams {
  const char* op;
  int64_t tokens;
  int32_t head_size, pairs;
  bool is_neox;
  AnyHeads q, k;
  AnyRow q_weight, k_weight;
  float weight_offset, eps;

  // With positions, a token's angles are that row of these. Without, each has three rows, `tokens`
  // apart, for time, height and width; `sections` count the pairs that take each.
  AnyRows cos, sin;
  Indices positions;
  int64_t max_positions;
  int32_t sections[3];
  bool sections_take_turns;

  KP_INLINE int axis_of(int pair) const {
    if (!sections_take_turns) return (pair >= sections[0]) + (pair >= sections[0] + sections[1]);
    if (pair % 3 == 1) return pair < 3 * sections[1];
    return pair % 3 == 2 && pair < 3 * sections[2] ? 2 : 0;
  }

  // The elements of a head that change.
  KP_INLINE int width() const { return q_weight ? head_size : 2 * pairs; }
};
KP_KERNEL void head_rope(const HeadRopeParams&, const Context&);

}  // namespace kp
