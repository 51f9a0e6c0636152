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

// A stable sort of the entries by expert. Negative ids are padding. With no entries it still runs,
// to zero the sizes.
struct MoeComputeIndexParams {
  int32_t entries, experts;
  Indices ids;
  int32_t *src_dst, *dst_src;  // [entries]
  int32_t* expert_sizes;       // [experts]
};
KP_KERNEL void moe_compute_index(const MoeComputeIndexParams&, const Context&);
KP_KERNEL int64_t moe_compute_index_scratch_bytes(const MoeComputeIndexParams&);

// out[t] = rnd(Σ_j weights[t · topk + j] · gemm2[t · topk + j]).
struct MoeCombineResultParams {
  Float dtype, weight_dtype;
  int64_t tokens, topk, width;  // topk may be 0
  Rows out, gemm2;
  Rows weights;  // one element a row
};
KP_KERNEL void moe_combine_result(const MoeCombineResultParams&, const Context&);

}  // namespace kp
