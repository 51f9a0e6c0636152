// Ranks are integers that order as the scores do.
#pragma once

#include "gpu/platform.h"

namespace kp::gpu {

// These two lie below every number's.
constexpr int kTaken = INT32_MIN, kNanRank = INT32_MIN + 1;

KP_DEVICE int rank_of(float score) {
  const int bits = __float_as_int(score), magnitude = bits & INT32_MAX;  // so -0 equals +0
  return score == score ? (bits < 0 ? -magnitude : magnitude) : kNanRank;
}

}  // namespace kp::gpu
