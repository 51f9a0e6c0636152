// The fused attention operator: CANN's limits in front of this project's CPU kernel.
#pragma once

#include <optional>

#include "acl_standin/runtime.h"
#include "ops/attention/params.h"

namespace kp::acl {

constexpr int64_t kMaskSide = 2048;

// The arguments as the program gave them.
struct AttentionCall {
  int version;
  const aclTensor* query;
  const aclTensorList *key, *value;
  const aclTensor* mask;
  const aclIntArray* kv_lens;
  int64_t heads;
  double scale;
  const char* layout;
  int64_t kv_heads, sparse_mode, inner_precise;
  bool uses_more;  // than the stand-in models
  const aclTensor* out;
};

void plan_attention(const AttentionCall&, uint64_t* workspace_bytes, aclOpExecutor**);

// A call that has passed its checks. It holds addresses, which must still be good when it runs.
struct AttentionWork {
  Tensor q, k, v, out;
  std::optional<Tensor> triangle;
  Shape kv_lens;  // one a sequence, or empty
  Mask mask;
  float scale;
  int head_axis, token_axis;

  uint64_t workspace_bytes() const;
  void run(const void* workspace) const;
};

}  // namespace kp::acl
