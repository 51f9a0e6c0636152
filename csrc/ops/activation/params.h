#pragma once

#include "core/backend.h"
#include "core/dtype.h"
#include "core/rows.h"

namespace kp {

enum class Activation : int32_t { silu, gelu, gelu_tanh };

// As (1 + tanh z) / 2 = 1 / (1 + e^-2z), the tanh GELU is x / (1 + 2^(linear · x + cubic · x³)).
// That form neither cancels nor divides infinities.
constexpr double kGeluScale = -2 * 0.7978845608028654 * 1.4426950408889634;
constexpr float kGeluLinear = kGeluScale, kGeluCubic = kGeluScale * 0.044715;

// out = rnd(rnd(act(gate)) · up). An input row is `width` gates, then `width` ups.
struct ActAndMulParams {
  Float dtype;
  Activation activation;
  int64_t rows, width;
  Rows out, input;
};
KP_KERNEL void act_and_mul(const ActAndMulParams&, const Context&);

}  // namespace kp
