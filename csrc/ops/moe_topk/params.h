#pragma once

#include "core/backend.h"
#include "core/dtype.h"
#include "core/rows.h"

namespace kp {

constexpr int kMaxExperts = 1024;

enum class Scoring : int32_t { softmax, sigmoid };

// Each token's best experts, best first: by logit, or by score + bias. NaN ranks last, and of
// equals the lower id ranks first. The softmax that ranks leaves NaN logits out, and logits equal
// to an infinite maximum share it; the weights of such a token are NaN.
struct MoeFusedTopkParams {
  Float dtype, bias_dtype;
  Scoring scoring;
  bool renormalize;
  int64_t tokens;
  int32_t experts, topk;  // 1 <= topk <= experts <= kMaxExperts
  Rows logits;
  const void* bias;  // may be null
  float* weights;    // [tokens, topk]
  int32_t* ids;      // [tokens, topk]
};
KP_KERNEL void moe_fused_topk(const MoeFusedTopkParams&, const Context&);

}  // namespace kp
