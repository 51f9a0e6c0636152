#pragma once

#include "core/math.h"
#include "cpu/simd/vector.h"

namespace kp::cpu::KP_ISA {

// Horner's rule, constant term first.
template <typename... Rest>
KP_INLINE Floats polynomial([[maybe_unused]] Floats x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(first);
  } else {
    return fma(polynomial(x, rest...), x, splat(first));
  }
}

// 2^x for x <= 128, within 4 · 2^-24 of it. Exactly 0 below -126.5 and infinite above 127.5.
KP_INLINE Floats exp2_bounded(Floats x) {
  x = max(splat(-127), x);

  // The addition leaves round(x) + 127 in the low bits, which is the exponent field of 2^round(x).
  constexpr float kRounder = 0x1.8p23f + 127;
  const Floats shifted = x + kRounder;
  const Floats fraction = x - (shifted - kRounder);
  return bit_cast<Floats>(bit_cast<Words>(shifted) << 23) *
         polynomial(fraction, 1.0f, 0.693147004f, 0.240222424f, 0.0555073358f, 0.00967151672f,
                    0.0013264739f);  // minimax
}

KP_INLINE Floats exp2(Floats x) { return exp2_bounded(min(splat(128), x)); }

// The standard normal distribution function, within 3 · 2^-24 of it.
KP_INLINE Floats normal_cdf(Floats x) {
  const Floats tail = exp2_bounded(polynomial(abs(x), KP_NORMAL_LOG2_TAIL));
  return x > 0 ? 1.0f - tail : tail;
}

// tanh(x) / x, within 7 · 2^-24 of it. Beyond ±9, where tanh is ±1 in fp32, it stays as at 9: so
// x · tanhc(x), clamped to ±1, is tanh(x) everywhere.
KP_INLINE Floats tanhc(Floats x) {
  const Floats square = min(splat(KP_TANHC_MOST_SQUARE), x * x);
  return polynomial(square, KP_TANHC_NUMERATOR) / polynomial(square, KP_TANHC_DENOMINATOR);
}

// To ±limit. NaN stays NaN.
KP_INLINE Floats clamp_size(Floats x, float limit) {
  return min(splat(limit), max(splat(-limit), x));
}

}  // namespace kp::cpu::KP_ISA
