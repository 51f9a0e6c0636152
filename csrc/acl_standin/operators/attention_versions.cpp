// The operator's entry points. Each version adds parameters in the middle of the last one's.
#include <aclnnop/aclnn_fused_infer_attention_score_v2.h>
#include <aclnnop/aclnn_fused_infer_attention_score_v5.h>

#include "acl_standin/operators/attention.h"

using namespace kp::acl;

#define KP_ARRAYS                                                                                 \
  const aclTensor *query, const aclTensorList *key, const aclTensorList *value,                   \
      const aclTensor *pseShift, const aclTensor *attenMask, const aclIntArray *actualSeqLengths, \
      const aclIntArray *actualSeqLengthsKv, const aclTensor *deqScale1,                          \
      const aclTensor *quantScale1, const aclTensor *deqScale2, const aclTensor *quantScale2,     \
      const aclTensor *quantOffset2, const aclTensor *antiquantScale,                             \
      const aclTensor *antiquantOffset, const aclTensor *blockTable,                              \
      const aclTensor *queryPaddingSize, const aclTensor *kvPaddingSize,                          \
      const aclTensor *keyAntiquantScale, const aclTensor *keyAntiquantOffset,                    \
      const aclTensor *valueAntiquantScale, const aclTensor *valueAntiquantOffset,                \
      const aclTensor *keySharedPrefix, const aclTensor *valueSharedPrefix,                       \
      const aclIntArray *actualSharedPrefixLen
#define KP_ROPE \
  const aclTensor *queryRope, const aclTensor *keyRope, const aclTensor *keyRopeAntiquantScale
#define KP_SINK const aclTensor *dequantScaleQuery, const aclTensor *learnableSink
#define KP_NUMBERS                                                                               \
  int64_t numHeads, double scaleValue, int64_t preTokens, int64_t nextTokens, char *inputLayout, \
      int64_t numKeyValueHeads, int64_t sparseMode, int64_t innerPrecise, int64_t blockSize,     \
      int64_t antiquantMode, bool softmaxLseFlag, int64_t keyAntiquantMode,                      \
      int64_t valueAntiquantMode
#define KP_OUTPUTS const aclTensor *attentionOut, const aclTensor *softmaxLse

// `unmodelled` tells whether any of the version's own parameters that we lack is given.
#define KP_CHECK_ATTENTION(version, unmodelled, query_rope, key_rope, sink)                      \
  first_phase(__func__, workspaceSize, executor, [&](Operands& operands) {                       \
    const bool more = any_given(                                                                 \
        pseShift, deqScale1, quantScale1, deqScale2, quantScale2, quantOffset2, antiquantScale,  \
        antiquantOffset, queryPaddingSize, kvPaddingSize, keyAntiquantScale, keyAntiquantOffset, \
        valueAntiquantScale, valueAntiquantOffset, keySharedPrefix, valueSharedPrefix,           \
        actualSharedPrefixLen, antiquantMode, keyAntiquantMode, valueAntiquantMode, unmodelled); \
    return check_attention({version,                                                             \
                            query,                                                               \
                            key,                                                                 \
                            value,                                                               \
                            attenMask,                                                           \
                            actualSeqLengths,                                                    \
                            actualSeqLengthsKv,                                                  \
                            blockTable,                                                          \
                            numHeads,                                                            \
                            scaleValue,                                                          \
                            preTokens,                                                           \
                            nextTokens,                                                          \
                            inputLayout,                                                         \
                            numKeyValueHeads,                                                    \
                            sparseMode,                                                          \
                            innerPrecise,                                                        \
                            blockSize,                                                           \
                            softmaxLseFlag,                                                      \
                            attentionOut,                                                        \
                            softmaxLse,                                                          \
                            more,                                                                \
                            query_rope,                                                          \
                            key_rope,                                                            \
                            sink},                                                               \
                           operands);                                                            \
  })

KP_STANDIN_OPERATOR(aclnnFusedInferAttentionScoreV2, KP_ARRAYS, KP_NUMBERS, KP_OUTPUTS) {
  return KP_CHECK_ATTENTION(2, false, nullptr, nullptr, nullptr);
}

KP_STANDIN_OPERATOR(aclnnFusedInferAttentionScoreV3, KP_ARRAYS, KP_ROPE, KP_NUMBERS, KP_OUTPUTS) {
  return KP_CHECK_ATTENTION(3, keyRopeAntiquantScale, queryRope, keyRope, nullptr);
}

KP_STANDIN_OPERATOR(aclnnFusedInferAttentionScoreV4, KP_ARRAYS, KP_ROPE, KP_SINK, KP_NUMBERS,
                    int64_t queryQuantMode, KP_OUTPUTS) {
  const bool unmodelled = any_given(keyRopeAntiquantScale, dequantScaleQuery, queryQuantMode);
  return KP_CHECK_ATTENTION(4, unmodelled, queryRope, keyRope, learnableSink);
}

KP_STANDIN_OPERATOR(aclnnFusedInferAttentionScoreV5, KP_ARRAYS, KP_ROPE, KP_SINK,
                    const aclIntArray* qStartIdx, const aclIntArray* kvStartIdx, KP_NUMBERS,
                    int64_t queryQuantMode, int64_t pseType, KP_OUTPUTS) {
  const bool unmodelled = any_given(keyRopeAntiquantScale, dequantScaleQuery, queryQuantMode,
                                    qStartIdx, kvStartIdx, pseType);
  return KP_CHECK_ATTENTION(5, unmodelled, queryRope, keyRope, learnableSink);
}
