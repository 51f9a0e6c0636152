#pragma once

#include <cstdint>

namespace kp {

enum class Activation : int32_t { silu, gelu, gelu_tanh };

// As (1 + tanh z) / 2 = 1 / (1 + e^-2z), the tanh GELU is x / (1 + 2^(linear · x + cubic · x³)).
// That form neither cancels nor divides infinities.
constexpr double kGeluScale = -2 * 0.7978845608028654 * 1.4426950408889634;
constexpr float kGeluLinear = kGeluScale, kGeluCubic = kGeluScale * 0.044715;

// (clamp(up, ±limit) + offset) · g · σ(alpha · g), where g = min(gate, limit).
struct ClampedSwiglu {
  float alpha, limit, offset;
};

}  // namespace kp
