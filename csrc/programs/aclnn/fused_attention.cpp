#include "programs/aclnn/fused_attention.h"

#include <stdexcept>

#include "programs/aclnn/chip.h"

// V2 serves Atlas A2 and A3, and V5 the Ascend 950. A release of CANN may lack either, and its
// library may lack one that its headers declare, so both are optional and weak.
#if __has_include(<aclnnop/aclnn_fused_infer_attention_score_v2.h>)
#include <aclnnop/aclnn_fused_infer_attention_score_v2.h>
#pragma weak aclnnFusedInferAttentionScoreV2GetWorkspaceSize
#pragma weak aclnnFusedInferAttentionScoreV2
#define KP_HAS_V2
#endif
#if __has_include(<aclnnop/aclnn_fused_infer_attention_score_v5.h>)
#include <aclnnop/aclnn_fused_infer_attention_score_v5.h>
#pragma weak aclnnFusedInferAttentionScoreV5GetWorkspaceSize
#pragma weak aclnnFusedInferAttentionScoreV5
#define KP_HAS_V5
#endif
#if !defined(KP_HAS_V2) && !defined(KP_HAS_V5)
#error "this CANN has no aclnnFusedInferAttentionScoreV2 or V5. Install its operator package."
#endif

namespace kp::aclnn {
namespace {

constexpr int64_t kAllTokens = 2147483647;
constexpr int64_t kHighPrecision = 0;  // the other mode keeps its scores in fp16
constexpr std::nullptr_t none = nullptr;

struct Plan {
  const char* name = nullptr;
  aclnnStatus (*run)(void*, uint64_t, aclOpExecutor*, aclrtStream) = nullptr;
  uint64_t workspace_bytes = 0;
  aclOpExecutor* executor = nullptr;
};

Plan plan_v2([[maybe_unused]] FusedAttention& a) {
  Plan plan{"aclnnFusedInferAttentionScoreV2"};
#ifdef KP_HAS_V2
  if (!(plan.run = aclnnFusedInferAttentionScoreV2)) return plan;
  KP_ACL(aclnnFusedInferAttentionScoreV2GetWorkspaceSize, a.query, a.key, a.value,
         /*pseShift*/ none, a.mask, /*actualSeqLengths*/ none, a.kv_lens,
         /*quantisation*/ none, none, none, none, none, none, none,
         /*blockTable*/ none, /*padding sizes*/ none, none,
         /*key and value quantisation*/ none, none, none, none,
         /*shared prefix*/ none, none, none,  //
         a.heads, a.scale, kAllTokens, kAllTokens, a.layout.data(), a.kv_heads,
         static_cast<int64_t>(a.sparse_mode), kHighPrecision, /*blockSize*/ 0, /*antiquantMode*/ 0,
         /*softmaxLseFlag*/ false, /*key and value quantisation modes*/ 0, 0,  //
         a.out, /*softmaxLse*/ none, &plan.workspace_bytes, &plan.executor);
#endif
  return plan;
}

Plan plan_v5([[maybe_unused]] FusedAttention& a) {
  Plan plan{"aclnnFusedInferAttentionScoreV5"};
#ifdef KP_HAS_V5
  if (!(plan.run = aclnnFusedInferAttentionScoreV5)) return plan;
  KP_ACL(aclnnFusedInferAttentionScoreV5GetWorkspaceSize, a.query, a.key, a.value,
         /*pseShift*/ none, a.mask, /*actualSeqLengths*/ none, a.kv_lens,
         /*quantisation*/ none, none, none, none, none, none, none,
         /*blockTable*/ none, /*padding sizes*/ none, none,
         /*key and value quantisation*/ none, none, none, none,
         /*shared prefix*/ none, none, none, /*rope*/ none, none, none,
         /*dequantScaleQuery*/ none, /*learnableSink*/ none, /*start indices*/ none, none,  //
         a.heads, a.scale, kAllTokens, kAllTokens, a.layout.data(), a.kv_heads,
         static_cast<int64_t>(a.sparse_mode), kHighPrecision, /*blockSize*/ 0, /*antiquantMode*/ 0,
         /*softmaxLseFlag*/ false, /*key, value and query quantisation modes*/ 0, 0, 0,
         /*pseType*/ 0, a.out, /*softmaxLse*/ none, &plan.workspace_bytes, &plan.executor);
#endif
  return plan;
}

}  // namespace

void launch(Session& session, FusedAttention attention, aclrtStream stream) {
  const std::string chip = session.chip();
  const Plan plan = is_ascend_950(chip) ? plan_v5(attention) : plan_v2(attention);
  if (!plan.run) throw std::runtime_error(chip + " needs " + plan.name + ", which this CANN lacks");

  // Running an executor releases it, so only one that never runs is destroyed here.
  void* workspace = nullptr;
  try {
    if (plan.workspace_bytes > 0) workspace = session.allocate(plan.workspace_bytes);
  } catch (...) {
    KP_ACL(aclDestroyAclOpExecutor, plan.executor);
    throw;
  }
  check(plan.name, plan.run(workspace, plan.workspace_bytes, plan.executor, stream));
}

}  // namespace kp::aclnn
