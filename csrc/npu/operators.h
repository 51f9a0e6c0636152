// CANN's operators, as we call them. They are found at run time, so no compiler would notice a
// wrong declaration: cmake/npu.cmake holds each to its header, if this CANN has that.
#pragma once

#include <aclnn/acl_meta.h>

#include <type_traits>

#include "npu/tensor.h"

namespace kp::npu {

constexpr int64_t kAlignment = 32;

// The kinds of argument, beside Tensor, Integers and plain numbers. `{}` is a null one.
struct List {
  List(std::initializer_list<Tensor> given = {}) : members(given) {}
  std::vector<Tensor> members;
};
struct Scalar {
  int64_t value;
};
using Text = const char*;

// A parameter's type in C, without the `const` that releases of CANN differ in.
template <typename T>
struct InC {
  using Type = T;
};
#define KP_IN_C(Ours, Theirs) \
  template <>                 \
  struct InC<Ours> {          \
    using Type = Theirs*;     \
  }
KP_IN_C(Tensor, aclTensor);
KP_IN_C(List, aclTensorList);
KP_IN_C(Integers, aclIntArray);
KP_IN_C(Scalar, aclScalar);
template <typename T>
struct InC<const T*> {
  using Type = T*;
};

template <typename... Parameters>
struct Operator {
  using FirstPhase = aclnnStatus (*)(typename InC<Parameters>::Type..., uint64_t*, aclOpExecutor**);

  const char* name;
  const char* release;  // the earliest that is known to have it

  template <typename... Declared>
  static constexpr bool agrees_with(aclnnStatus (*)(Declared...)) {
    return std::is_same_v<FirstPhase, aclnnStatus (*)(typename InC<Declared>::Type...)>;
  }
};

// The header is aclnn_<header>.h, in aclnnop or in aclnnop/level2.
#define KP_OPERATOR(Name, header, release, ...) \
  constexpr Operator<__VA_ARGS__> k##Name { "aclnn" #Name, release }

// clang-format off
KP_OPERATOR(InplaceCopy, copy, "8.0.RC1", Tensor /*selfRef*/, Tensor /*src*/);
KP_OPERATOR(InplaceZero, zero, "8.0.RC1", Tensor /*selfRef*/);
KP_OPERATOR(InplaceOne, ones, "8.0.RC1", Tensor /*selfRef*/);
KP_OPERATOR(InplaceTriu, triu, "8.0.RC1", Tensor /*selfRef*/, int64_t /*diagonal*/);
KP_OPERATOR(Arange, arange, "8.0.RC1",
    Scalar /*start*/, Scalar /*end*/, Scalar /*step*/, Tensor /*out*/);
KP_OPERATOR(Add, add, "8.0.RC1",
    Tensor /*self*/, Tensor /*other*/, Scalar /*alpha*/, Tensor /*out*/);
KP_OPERATOR(Div, div, "8.0.RC1", Tensor /*self*/, Tensor /*other*/, Tensor /*out*/);
KP_OPERATOR(IndexSelect, index_select, "8.0.RC1",
    Tensor /*self*/, int64_t /*dim*/, Tensor /*index*/, Tensor /*out*/);
KP_OPERATOR(InplaceIndexCopy, index_copy, "8.0.RC1",
    Tensor /*selfRef*/, int64_t /*dim*/, Tensor /*index*/, Tensor /*source*/);

KP_OPERATOR(RmsNorm, rms_norm, "8.0.RC1",
    Tensor /*x*/, Tensor /*gamma*/, double /*epsilon*/, Tensor /*yOut*/, Tensor /*rstdOut*/);
KP_OPERATOR(GemmaRmsNorm, gemma_rms_norm, "8.1.RC1",
    Tensor /*x*/, Tensor /*gamma*/, double /*epsilon*/, Tensor /*yOut*/, Tensor /*rstdOut*/);
KP_OPERATOR(AddRmsNorm, add_rms_norm, "8.0.RC1",
    Tensor /*x1*/, Tensor /*x2*/, Tensor /*gamma*/, double /*epsilon*/,
    Tensor /*yOut*/, Tensor /*rstdOut*/, Tensor /*xOut*/);
KP_OPERATOR(SwiGlu, swi_glu, "8.0.RC1", Tensor /*x*/, int64_t /*dim*/, Tensor /*out*/);
KP_OPERATOR(GeGluV3, geglu, "8.0.RC1",
    Tensor /*self*/, int64_t /*dim*/, int64_t /*approximate*/, bool /*activateLeft*/,
    Tensor /*out*/, Tensor /*outGelu*/);
KP_OPERATOR(ClippedSwiglu, clipped_swiglu, "9.0.0",
    Tensor /*x*/, Tensor /*groupIndex*/, int64_t /*dim*/, double /*alpha*/, double /*limit*/,
    double /*bias*/, bool /*interleaved*/, Tensor /*out*/);
KP_OPERATOR(RopeWithSinCosCache, rope_with_sin_cos_cache, "8.1.RC1",
    Tensor /*positions*/, Tensor /*queryIn*/, Tensor /*keyIn*/, Tensor /*cosSinCache*/,
    Integers /*mropeSection*/, int64_t /*headSize*/, bool /*isNeoxStyle*/,
    Tensor /*queryOut*/, Tensor /*keyOut*/);
KP_OPERATOR(ScatterPaKvCache, scatter_pa_kv_cache, "8.3.RC1",
    Tensor /*key*/, Tensor /*keyCacheRef*/, Tensor /*slotMapping*/, Tensor /*value*/,
    Tensor /*valueCacheRef*/, Tensor, Tensor, Tensor /*three for compression*/,
    Text /*cacheMode*/, Text /*scatterMode*/, Integers /*strides*/, Integers /*offsets*/);

KP_OPERATOR(MoeGatingTopKSoftmaxV2, moe_gating_top_k_softmax_v2, "8.1.RC1",
    Tensor /*x*/, Tensor /*finished*/, int64_t /*k*/, int64_t /*renorm*/,
    bool /*outputSoftmaxResultFlag*/, Tensor /*yOut*/, Tensor /*expertIdxOut*/,
    Tensor /*softmaxResultOut*/);
KP_OPERATOR(MoeGatingTopK, moe_gating_top_k, "8.1.RC1",
    Tensor /*x*/, Tensor /*bias*/, int64_t /*k*/, int64_t /*kGroup*/, int64_t /*groupCount*/,
    int64_t /*groupSelectMode*/, int64_t /*renorm*/, int64_t /*normType*/, bool /*outFlag*/,
    double /*routedScalingFactor*/, double /*eps*/,
    Tensor /*yOut*/, Tensor /*expertIdxOut*/, Tensor /*outOut*/);
KP_OPERATOR(MoeInitRoutingV2, moe_init_routing_v2, "8.3.RC1",
    Tensor /*x*/, Tensor /*expertIdx*/, int64_t /*activeNum*/, int64_t /*expertCapacity*/,
    int64_t /*expertNum*/, int64_t /*dropPadMode*/, int64_t /*expertTokensCountOrCumsumFlag*/,
    bool /*expertTokensBeforeCapacityFlag*/, Tensor /*expandedXOut*/, Tensor /*expandedRowIdxOut*/,
    Tensor /*expertTokensCountOrCumsumOut*/, Tensor /*expertTokensBeforeCapacityOut*/);
KP_OPERATOR(MoeTokenUnpermute, moe_token_unpermute, "8.1.RC1",
    Tensor /*permutedTokens*/, Tensor /*sortedIndices*/, Tensor /*probs*/, bool /*paddedMode*/,
    Integers /*restoreShape*/, Tensor /*out*/);
KP_OPERATOR(GroupedMatmulV5, grouped_matmul_v5, "8.2.RC1",
    List /*x*/, List /*weight*/, List /*bias*/, List, List, List, List, List /*five of scales*/,
    Tensor /*groupList*/, List, List, List /*three for the activation*/, int64_t /*splitItem*/,
    int64_t /*groupType*/, int64_t /*groupListType*/, int64_t /*actType*/, Integers /*tuning*/,
    List /*out*/, List /*activationFeatureOut*/, List /*dynQuantScaleOut*/);
KP_OPERATOR(RecurrentGatedDeltaRule, recurrent_gated_delta_rule, "8.5.0",
    Tensor /*query*/, Tensor /*key*/, Tensor /*value*/, Tensor /*beta*/, Tensor /*stateRef*/,
    Tensor /*actualSeqLengths*/, Tensor /*ssmStateIndices*/, Tensor /*g*/, Tensor /*gk*/,
    Tensor /*numAcceptedTokens*/, float /*scaleValue*/, Tensor /*out*/);
KP_OPERATOR(ChunkGatedDeltaRule, chunk_gated_delta_rule, "9.0.0",
    Tensor /*query*/, Tensor /*key*/, Tensor /*value*/, Tensor /*beta*/, Tensor /*initialState*/,
    Tensor /*actualSeqLengths*/, Tensor /*g*/, float /*scaleValue*/,
    Tensor /*out*/, Tensor /*finalState*/);
KP_OPERATOR(ApplyTopKTopP, apply_top_k_top_p, "9.0.0",
    Tensor /*logits*/, Tensor /*p*/, Tensor /*k*/, Tensor /*out*/);
KP_OPERATOR(AttentionUpdate, attention_update, "9.0.0",
    List /*lse*/, List /*localOut*/, int64_t /*updateType*/, Tensor /*out*/, Tensor /*lseOut*/);

// Each version of attention adds parameters in the middle of the last one's.
#define KP_ATTENTION_ARRAYS \
    Tensor /*query*/, List /*key*/, List /*value*/, Tensor /*pseShift*/, Tensor /*attenMask*/, \
    Integers /*actualSeqLengths*/, Integers /*actualSeqLengthsKv*/, \
    Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor /*seven for quantisation*/, \
    Tensor /*blockTable*/, Tensor, Tensor /*two padding sizes*/, \
    Tensor, Tensor, Tensor, Tensor /*four for quantised keys and values*/, \
    Tensor, Tensor, Integers /*three for a shared prefix*/
#define KP_ATTENTION_ROPE Tensor /*queryRope*/, Tensor /*keyRope*/, Tensor /*its scale*/
#define KP_ATTENTION_SINK Tensor /*dequantScaleQuery*/, Tensor /*learnableSink*/
#define KP_ATTENTION_NUMBERS \
    int64_t /*numHeads*/, double /*scaleValue*/, int64_t /*preTokens*/, int64_t /*nextTokens*/, \
    Text /*inputLayout*/, int64_t /*numKeyValueHeads*/, int64_t /*sparseMode*/, \
    int64_t /*innerPrecise*/, int64_t /*blockSize*/, int64_t /*antiquantMode*/, \
    bool /*softmaxLseFlag*/, int64_t /*keyAntiquantMode*/, int64_t /*valueAntiquantMode*/
KP_OPERATOR(FusedInferAttentionScoreV2, fused_infer_attention_score_v2, "8.0.RC2",
    KP_ATTENTION_ARRAYS, KP_ATTENTION_NUMBERS, Tensor /*attentionOut*/, Tensor /*softmaxLse*/);
KP_OPERATOR(FusedInferAttentionScoreV3, fused_infer_attention_score_v3, "8.1.RC1",
    KP_ATTENTION_ARRAYS, KP_ATTENTION_ROPE, KP_ATTENTION_NUMBERS, Tensor, Tensor);
KP_OPERATOR(FusedInferAttentionScoreV4, fused_infer_attention_score_v4, "8.3.RC1",
    KP_ATTENTION_ARRAYS, KP_ATTENTION_ROPE, KP_ATTENTION_SINK, KP_ATTENTION_NUMBERS,
    int64_t /*queryQuantMode*/, Tensor, Tensor);
KP_OPERATOR(FusedInferAttentionScoreV5, fused_infer_attention_score_v5, "9.0.0",
    KP_ATTENTION_ARRAYS, KP_ATTENTION_ROPE, KP_ATTENTION_SINK,
    Integers /*qStartIdx*/, Integers /*kvStartIdx*/, KP_ATTENTION_NUMBERS,
    int64_t /*queryQuantMode*/, int64_t /*pseType*/, Tensor, Tensor);
// clang-format on

}  // namespace kp::npu
