#pragma once

#include "core/any_row.h"
#include "core/backend.h"

namespace kp {

// g = -exp(a_log) · softplus(a + dt_bias), and strength = rnd(σ(b)). Both are dense.
struct GdnGatingParams {
  int64_t rows, heads;
  AnyRows a, b;
  AnyRow a_log, dt_bias, g, strength;
  float beta, threshold;
};
KP_KERNEL void gdn_gating(const GdnGatingParams&, const Context&);

}  // namespace kp
