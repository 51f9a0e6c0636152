#pragma once

#include "core/any_row.h"
#include "core/backend.h"
#include "ops/moe_topk/params.h"

namespace kp {

// Each token's best experts by score + bias, best first, among its best groups. A group is a run of
// experts, and counts for its best two, or with no bias its best one. NaN ranks last, and of equals
// the lower id ranks first.
struct GroupedTopkParams {
  int64_t tokens;
  int32_t experts, groups, kept_groups, topk;  // 1 <= topk <= the experts of the kept groups
  AnyRows logits;
  AnyRow bias;
  bool is_sigmoid, renormalize;
  float factor;
  float* weights;  // [tokens, topk]
  int32_t* ids;

  static constexpr float kGuard = 1e-20f;  // what transformers adds to the weights' sum
};
KP_KERNEL void grouped_topk(const GroupedTopkParams&, const Context&);

// The two greatest of the numbers that it has met, leaving out NaN.
struct BestTwo {
  float first = -__builtin_huge_valf(), second = -__builtin_huge_valf();

  KP_INLINE void meet(float x) {
    second = x > first ? first : x > second ? x : second;
    first = x > first ? x : first;
  }
  KP_INLINE float merit(const GroupedTopkParams& p) const {
    return p.bias && p.experts > p.groups ? first + second : first;
  }
};

}  // namespace kp
