// x / (1 + 2^exponent_of(x)) with AVX-512's exponent instructions, on several vectors at once.
#pragma once

#include "cpu/simd/math.h"

#ifdef __AVX512F__
namespace kp::cpu::KP_ISA {

// The chain of dependent instructions is longer than a core can overlap by itself, so all vectors
// take each step together.
template <int kVectors, typename Exponent>
KP_INLINE void times_logistic(Floats (&x)[kVectors], const Exponent& exponent_of) {
  const auto step = [](Floats* results, const auto& compute) KP_INLINE_LAMBDA {
#pragma GCC unroll 8
    for (int i = 0; i < kVectors; ++i) results[i] = in_order(compute(i));
  };
  Floats exponent[kVectors], fraction[kVectors], power[kVectors];
  step(exponent, [&](int i) { return exponent_of(x[i]); });
  step(fraction, [&](int i) { return beyond_nearest_integer(exponent[i]); });
  for (Floats& start : power) start = splat(kExp2Terms[5]);
#pragma GCC unroll 5
  for (int term = 4; term >= 0; --term) {
    step(power, [&](int i) { return fma(power[i], fraction[i], splat(kExp2Terms[term])); });
  }
  step(power, [&](int i) { return 1.0f + times_two_to(power[i], exponent[i] - fraction[i]); });
  step(x, [&](int i) { return x[i] / power[i]; });
}

}  // namespace kp::cpu::KP_ISA
#endif
