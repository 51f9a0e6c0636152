#pragma once

#include "core/backend.h"
#include "core/dtype.h"
#include "core/rows.h"

namespace kp {

// output = rnd(rnd(input / sqrt(mean(input²) + eps)) · weight). `output` may be `input`.
struct RmsNormParams {
  Float dtype;
  int64_t rows, width;
  Rows output, input;
  const void* weight;
  float eps;
};
KP_KERNEL void rms_norm(const RmsNormParams&, const Context&);

// residual = rnd(input + residual), then input = rms_norm(residual).
struct FusedAddRmsNormParams {
  Float dtype;
  int64_t rows, width;
  Rows input, residual;
  const void* weight;
  float eps;
};
KP_KERNEL void fused_add_rms_norm(const FusedAddRmsNormParams&, const Context&);

}  // namespace kp
