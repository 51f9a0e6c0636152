// The operator's entry points. Each version passes on what the stand-in models.
#include <aclnnop/aclnn_fused_infer_attention_score_v2.h>
#include <aclnnop/aclnn_fused_infer_attention_score_v5.h>

#include "acl_standin/attention.h"

using namespace kp::acl;

template <typename... Arguments>
static bool any_given(Arguments... arguments) {
  return (static_cast<bool>(arguments) || ...);
}

aclnnStatus aclnnFusedInferAttentionScoreV2GetWorkspaceSize(
    const aclTensor* query, const aclTensorList* key, const aclTensorList* value,
    const aclTensor* pseShift, const aclTensor* attenMask, const aclIntArray* actualSeqLengths,
    const aclIntArray* actualSeqLengthsKv, const aclTensor* deqScale1, const aclTensor* quantScale1,
    const aclTensor* deqScale2, const aclTensor* quantScale2, const aclTensor* quantOffset2,
    const aclTensor* antiquantScale, const aclTensor* antiquantOffset, const aclTensor* blockTable,
    const aclTensor* queryPaddingSize, const aclTensor* kvPaddingSize,
    const aclTensor* keyAntiquantScale, const aclTensor* keyAntiquantOffset,
    const aclTensor* valueAntiquantScale, const aclTensor* valueAntiquantOffset,
    const aclTensor* keySharedPrefix, const aclTensor* valueSharedPrefix,
    const aclIntArray* actualSharedPrefixLen, int64_t numHeads, double scaleValue, int64_t, int64_t,
    char* inputLayout, int64_t numKeyValueHeads, int64_t sparseMode, int64_t innerPrecise,
    int64_t blockSize, int64_t antiquantMode, bool softmaxLseFlag, int64_t keyAntiquantMode,
    int64_t valueAntiquantMode, const aclTensor* attentionOut, const aclTensor*,
    uint64_t* workspaceSize, aclOpExecutor** executor) {
  const bool more =
      any_given(pseShift, actualSeqLengths, deqScale1, quantScale1, deqScale2, quantScale2,
                quantOffset2, antiquantScale, antiquantOffset, blockTable, queryPaddingSize,
                kvPaddingSize, keyAntiquantScale, keyAntiquantOffset, valueAntiquantScale,
                valueAntiquantOffset, keySharedPrefix, valueSharedPrefix, actualSharedPrefixLen,
                blockSize, antiquantMode, softmaxLseFlag, keyAntiquantMode, valueAntiquantMode);
  const AttentionCall call{2,           query,
                           key,         value,
                           attenMask,   actualSeqLengthsKv,
                           numHeads,    scaleValue,
                           inputLayout, numKeyValueHeads,
                           sparseMode,  innerPrecise,
                           more,        attentionOut};
  return entry(__func__, [&] { plan_attention(call, workspaceSize, executor); });
}

aclnnStatus aclnnFusedInferAttentionScoreV2(void* workspace, uint64_t workspaceSize,
                                            aclOpExecutor* executor, const aclrtStream stream) {
  return entry(__func__, [&] { launch(executor, workspace, workspaceSize, stream); });
}

aclnnStatus aclnnFusedInferAttentionScoreV5GetWorkspaceSize(
    const aclTensor* query, const aclTensorList* key, const aclTensorList* value,
    const aclTensor* pseShift, const aclTensor* attenMask, const aclIntArray* actualSeqLengths,
    const aclIntArray* actualSeqLengthsKv, const aclTensor* deqScale1, const aclTensor* quantScale1,
    const aclTensor* deqScale2, const aclTensor* quantScale2, const aclTensor* quantOffset2,
    const aclTensor* antiquantScale, const aclTensor* antiquantOffset, const aclTensor* blockTable,
    const aclTensor* queryPaddingSize, const aclTensor* kvPaddingSize,
    const aclTensor* keyAntiquantScale, const aclTensor* keyAntiquantOffset,
    const aclTensor* valueAntiquantScale, const aclTensor* valueAntiquantOffset,
    const aclTensor* keySharedPrefix, const aclTensor* valueSharedPrefix,
    const aclIntArray* actualSharedPrefixLen, const aclTensor* queryRope, const aclTensor* keyRope,
    const aclTensor* keyRopeAntiquantScale, const aclTensor* dequantScaleQuery,
    const aclTensor* learnableSink, const aclIntArray* qStartIdx, const aclIntArray* kvStartIdx,
    int64_t numHeads, double scaleValue, int64_t, int64_t, char* inputLayout,
    int64_t numKeyValueHeads, int64_t sparseMode, int64_t innerPrecise, int64_t blockSize,
    int64_t antiquantMode, bool softmaxLseFlag, int64_t keyAntiquantMode,
    int64_t valueAntiquantMode, int64_t queryQuantMode, int64_t pseType,
    const aclTensor* attentionOut, const aclTensor*, uint64_t* workspaceSize,
    aclOpExecutor** executor) {
  const bool more = any_given(
      pseShift, actualSeqLengths, deqScale1, quantScale1, deqScale2, quantScale2, quantOffset2,
      antiquantScale, antiquantOffset, blockTable, queryPaddingSize, kvPaddingSize,
      keyAntiquantScale, keyAntiquantOffset, valueAntiquantScale, valueAntiquantOffset,
      keySharedPrefix, valueSharedPrefix, actualSharedPrefixLen, queryRope, keyRope,
      keyRopeAntiquantScale, dequantScaleQuery, learnableSink, qStartIdx, kvStartIdx, blockSize,
      antiquantMode, softmaxLseFlag, keyAntiquantMode, valueAntiquantMode, queryQuantMode, pseType);
  const AttentionCall call{5,           query,
                           key,         value,
                           attenMask,   actualSeqLengthsKv,
                           numHeads,    scaleValue,
                           inputLayout, numKeyValueHeads,
                           sparseMode,  innerPrecise,
                           more,        attentionOut};
  return entry(__func__, [&] { plan_attention(call, workspaceSize, executor); });
}

aclnnStatus aclnnFusedInferAttentionScoreV5(void* workspace, uint64_t workspaceSize,
                                            aclOpExecutor* executor, const aclrtStream stream) {
  return entry(__func__, [&] { launch(executor, workspace, workspaceSize, stream); });
}
