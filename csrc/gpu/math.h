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

// tanh(x) / x. Beyond ±9, where tanh is ±1 in fp32, it stays as at 9: so x · tanhc(x), clamped to
// ±1, is tanh(x) everywhere.
KP_DEVICE float tanhc(float x) {
  const float square = fminf(x * x, KP_TANHC_MOST_SQUARE);
  return polynomial(square, KP_TANHC_NUMERATOR) *
         fast_reciprocal(polynomial(square, KP_TANHC_DENOMINATOR));
}

// To ±limit. NaN stays NaN.
KP_DEVICE float clamp_size(float x, float limit) {
  return fabsf(x) > limit ? copysignf(limit, x) : x;
}

}  // namespace kp::gpu
