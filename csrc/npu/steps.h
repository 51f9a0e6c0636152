// What several ops do with CANN's operators.
#pragma once

#include "core/activation.h"
#include "core/arena.h"
#include "npu/call.h"

namespace kp::npu {

// `input` is [rows, 2 · width] and `out` is [rows, width]. Both are dense.
inline void plan_act_and_mul(Call& call, Activation activation, const Tensor& input,
                             const Tensor& out) {
  if (activation == Activation::silu) return call.plan(kSwiGlu, input, -1, out);
  call.plan(kGeGluV3, input, -1, activation == Activation::gelu_tanh, /*activateLeft*/ true, out,
            call.temporary(out.type, out.shape));
}

inline void plan_clamped_swiglu(Call& call, const ClampedSwiglu& how, const Tensor& input,
                                bool is_interleaved, const Tensor& out) {
  call.plan(kClippedSwiglu, input, {}, -1, how.alpha, how.limit, how.offset, is_interleaved, out);
}

// The rotated part of each head, [tokens..., heads, rotated]. There may be no heads.
struct Rotation {
  Tensor from, to;
};

// It works in the type of `cache`, which is dense.
inline void plan_rope(Call& call, const Tensor& positions, const Tensor& cache, bool is_neox,
                      const Rotation& query, const Rotation& key) {
  const int64_t tokens = positions.count(), rotated = cache.shape[1];
  call.require(rotated * bytes_of(cache.type) % 64 == 0,
               "aclnnRopeWithSinCosCache rotates a multiple of 32 elements, or of 16 in fp32");

  // It takes no empty tensor. One head of the other stands in, and its result is dropped.
  const auto connect = [&](const Rotation& own, const Tensor& other) {
    const bool has_heads = own.from.count() > 0;
    const Tensor from = has_heads ? own.from : other.slice(other.shape.size() - 2, 0, 1);
    const Integers shape{tokens, from.count() / tokens};
    return Rotation{call.input(from, shape, cache.type),
                    has_heads ? call.late_output(own.to, shape, cache.type)
                              : call.temporary(cache.type, shape)};
  };
  const Rotation q = connect(query, key.from), k = connect(key, query.from);
  call.plan(kRopeWithSinCosCache, positions, q.from, k.from, cache, {}, rotated, is_neox, q.to,
            k.to);
}

struct Routing {
  int64_t topk, kept_groups = 1, groups = 1;
  bool is_sigmoid = true;
  double factor = 1;
};

// The weights have the scores' type, so those are fp32.
inline void plan_gating(Call& call, const Tensor& scores, const Tensor& bias, const Routing& how,
                        bool renormalize, float* weights, int32_t* ids) {
  constexpr double kGuard = 1e-20;  // what transformers adds to the weights' sum
  const int64_t tokens = scores.shape[0], experts = scores.shape[1], each = experts / how.groups;
  call.require(renormalize == how.is_sigmoid,
               "aclnnMoeGatingTopK renormalises a sigmoid's weights always, a softmax's never");
  call.require(each > 2 && round_up(each, 32) * how.groups <= 2048,
               "aclnnMoeGatingTopK takes groups of over 2 experts, 2048 in all once each is "
               "padded to 32");
  const Integers shape{tokens, how.topk};
  const bool sums_best_two = bias.data && how.groups > 1;
  call.plan(kMoeGatingTopK, scores, bias.data ? call.input(bias, {experts}, ACL_FLOAT) : Tensor{},
            how.topk, how.kept_groups, how.groups, sums_best_two, /*renorm*/ 0, how.is_sigmoid,
            /*outFlag*/ false, how.factor, kGuard,
            call.output(row_major(weights, ACL_FLOAT, shape), shape),
            call.output(row_major(ids, ACL_INT32, shape), shape),
            call.temporary(ACL_FLOAT, scores.shape));
}

// out[t] = Σ_j weights[t, j] · rows[places[t · topk + j]], for dense rows and places.
inline void plan_weighted_sum(Call& call, const Tensor& rows, const Tensor& places,
                              const Tensor& weights, int64_t topk, const Tensor& out) {
  call.require(topk <= 512, "aclnnMoeTokenUnpermute takes a topk of at most 512");
  const int64_t tokens = rows.shape[0] / topk;
  const aclDataType weight_type = weights.type == rows.type ? rows.type : ACL_FLOAT;
  call.plan(kMoeTokenUnpermute, rows, places, call.input(weights, {tokens, topk}, weight_type),
            /*paddedMode*/ false, {}, call.output(out, {tokens, rows.shape[1]}));
}

}  // namespace kp::npu
