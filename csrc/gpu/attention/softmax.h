// The state of an online softmax. Scores are in base 2.
#pragma once

#include "gpu/elements.h"

namespace kp::gpu {

struct alignas(8) Softmax {
  float max, sum;  // sum is of 2^(score - base())

  static KP_DEVICE Softmax of_nothing() { return {-kInfinity, 0}; }

  // With no score yet, -inf less the maximum would be NaN.
  KP_DEVICE float base() const { return max == -kInfinity ? 0 : max; }
  KP_DEVICE float weight(float score) const { return fast_exp2(score - base()); }

  // Makes room for `score`, and returns the factor for all that was summed before.
  KP_DEVICE float raise(float score) {
    const float before = max;
    max = fmaxf(max, score);
    const float factor = weight(before);
    sum *= factor;
    return factor;
  }
};

}  // namespace kp::gpu
