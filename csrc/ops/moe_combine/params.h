#pragma once

#include "core/backend.h"
#include "core/dtype.h"
#include "core/rows.h"

namespace kp {

// out[t] = rnd(Σ_j weights[t · topk + j] · gemm2[t · topk + j]).
struct MoeCombineResultParams {
  Float dtype, weight_dtype;
  int64_t tokens, topk, width;  // topk may be 0
  Rows out, gemm2;
  Rows weights;  // one element a row
};
KP_KERNEL void moe_combine_result(const MoeCombineResultParams&, const Context&);

}  // namespace kp
