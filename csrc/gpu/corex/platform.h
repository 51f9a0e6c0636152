// Iluvatar CoreX presents itself as CUDA 10.2, and does not assemble PTX.
#pragma once

#include <cuda_fp16.h>

#include "gpu/cuda/runtime.h"
// After the runtime, whose intrinsics it uses.
#include "gpu/bfloat.h"

namespace kp::gpu {

KP_DEVICE float half_to_float(uint16_t bits) { return __half2float(__ushort_as_half(bits)); }

KP_DEVICE uint32_t to_half_pair(float low, float high) {
  const uint32_t second = __half_as_ushort(__float2half_rn(high));
  return __half_as_ushort(__float2half_rn(low)) | second << 16;
}

KP_DEVICE uint32_t to_bfloat_pair(float low, float high) { return round_to_bfloat_pair(low, high); }

KP_DEVICE float fast_exp2(float x) { return exp2f(x); }
KP_DEVICE float fast_reciprocal(float x) { return 1 / x; }

}  // namespace kp::gpu
