#pragma once

#include "core/math.h"
#include "gpu/platform.h"

namespace kp::gpu {

// Horner's rule, constant term first.
KP_DEVICE float polynomial(float, float only) { return only; }
template <typename... Rest>
KP_DEVICE float polynomial(float x, float first, float second, Rest... rest) {
  return fmaf(polynomial(x, second, rest...), x, first);
}

// The standard normal distribution function, in fewer instructions than erff.
KP_DEVICE float normal_cdf(float x) {
  const float tail = fast_exp2(polynomial(fabsf(x), KP_NORMAL_LOG2_TAIL));
  return x > 0 ? 1 - tail : tail;
}

}  // namespace kp::gpu
