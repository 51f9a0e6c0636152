#pragma once

#include "core/activation.h"
#include "core/any_row.h"
#include "core/backend.h"

namespace kp {

// out = rnd(input · σ(gate)). `out` may be `input`.
struct AttentionGateParams {
  int64_t rows, width;
  AnyRows out, input, gate;
};
KP_KERNEL void attention_gate(const AttentionGateParams&, const Context&);

// An input row is `width` pairs of a gate and an up.
struct SwigluoaiParams {
  int64_t rows, width;
  AnyRows out, input;
  ClampedSwiglu how;
};
KP_KERNEL void swigluoai_and_mul(const SwigluoaiParams&, const Context&);

}  // namespace kp
