// The state of an online softmax. A score times `gain` is in base 2.
#pragma once

#include "gpu/elements.h"
#include "gpu/math.h"
#include "ops/attention/params.h"

namespace kp::gpu {

KP_DEVICE float capped(float score, ScoreCap cap) {
  return clamp_size(score * tanhc(score * cap.slope), cap.limit);
}

struct alignas(8) Softmax {
  float max, sum;  // sum is of their weights

  static KP_DEVICE Softmax of_nothing() { return {-kInfinity, 0}; }

  // With no score yet, -inf less the maximum would be NaN.
  KP_DEVICE float base() const { return max == -kInfinity ? 0 : max; }
  KP_DEVICE float weight(float score, float gain = 1) const {
    return fast_exp2((score - base()) * gain);
  }

  // Makes room for `score`, and returns the factor for all that was summed before.
  KP_DEVICE float raise(float score, float gain = 1) {
    const float before = max;
    max = fmaxf(max, score);
    const float factor = weight(before, gain);
    sum *= factor;
    return factor;
  }
};

}  // namespace kp::gpu
