#pragma once

#include "core/activation.h"
#include "gpu/math.h"

namespace kp::gpu {

KP_DEVICE float fast_sigmoid(float x) { return fast_reciprocal(1 + fast_exp2(x * -kLog2E)); }

template <Activation kActivation>
KP_DEVICE float activate(float x) {
  if constexpr (kActivation == Activation::silu) {
    return x * fast_sigmoid(x);
  } else if constexpr (kActivation == Activation::gelu) {
    return x * normal_cdf(x);
  } else {
    return x * fast_reciprocal(1 + fast_exp2(x * fmaf(x * x, kGeluCubic, kGeluLinear)));
  }
}

KP_DEVICE float silu(float x) { return activate<Activation::silu>(x); }

KP_DEVICE float activate(ClampedSwiglu how, float gate, float up) {
  gate = gate > how.limit ? how.limit : gate;
  return (clamp_size(up, how.limit) + how.offset) * (gate * fast_sigmoid(gate * how.alpha));
}

}  // namespace kp::gpu
