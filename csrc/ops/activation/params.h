#pragma once

#include "core/activation.h"
#include "core/backend.h"
#include "core/dtype.h"
#include "core/rows.h"

namespace kp {

// out = rnd(rnd(act(gate)) · up). An input row is `width` gates, then `width` ups.
struct ActAndMulParams {
  Float dtype;
  Activation activation;
  int64_t rows, width;
  Rows out, input;
};
KP_KERNEL void act_and_mul(const ActAndMulParams&, const Context&);

}  // namespace kp
