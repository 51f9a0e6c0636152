#pragma once

#include "core/activation.h"
#include "cpu/simd/math.h"

namespace kp::cpu::KP_ISA {

// What map() takes is a lambda, as GCC may refuse to inline through a reference to a function.
constexpr auto sigmoid = [](Floats x)
                             KP_INLINE_LAMBDA { return 1.0f / (1.0f + exp2(x * -kLog2E)); };

// silu and the tanh GELU are both x / (1 + 2^exponent(x)).
template <Activation kActivation>
KP_INLINE Floats exponent(Floats x) {
  if constexpr (kActivation == Activation::silu) return x * -kLog2E;
  return x * polynomial(x * x, kGeluLinear, kGeluCubic);
}

template <Activation kActivation>
KP_INLINE Floats activate(Floats x) {
  if constexpr (kActivation == Activation::gelu) return x * normal_cdf(x);
  return x / (1.0f + exp2(exponent<kActivation>(x)));
}

constexpr auto silu = [](Floats x) KP_INLINE_LAMBDA { return activate<Activation::silu>(x); };

KP_INLINE Floats activate(ClampedSwiglu how, Floats gate, Floats up) {
  gate = min(splat(how.limit), gate);
  return (clamp_size(up, how.limit) + how.offset) * (gate * sigmoid(gate * how.alpha));
}

}  // namespace kp::cpu::KP_ISA
