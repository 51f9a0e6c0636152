// The fused attention operator: CANN's limits in front of this project's CPU kernel.
#pragma once

#include "acl_standin/operators/operands.h"
#include "ops/attention/params.h"

namespace kp::acl {

constexpr int64_t kMaskSide = 2048;

// The arguments as the program gave them.
struct AttentionCall {
  int version;
  const aclTensor* query;
  const aclTensorList *key, *value;
  const aclTensor* mask;
  const aclIntArray *q_lens, *kv_lens;
  const aclTensor* table;
  int64_t heads;
  double scale;
  int64_t pre_tokens, next_tokens;
  const char* layout;
  int64_t kv_heads, sparse_mode, inner_precise, block_size;
  bool has_lse;
  const aclTensor *out, *lse;
  bool uses_more;  // than the stand-in models
  const aclTensor *query_rope, *key_rope, *sink;
};

Work check_attention(const AttentionCall&, Operands&);

// A call that has passed its checks. Whatever its layout was, each tensor is now seen as
// [sequence or block, token, head, size]. One that was left out has a span of 0.
struct AttentionWork {
  Tensor q, k, v, q_rope, k_rope, out, lse;
  Tensor triangle, table, sink;
  bool is_packed;       // the sequences lie end to end
  Shape queries, keys;  // of each sequence
  Mask mask;
  int64_t window;
  float scale;

  void run() const;
};

}  // namespace kp::acl
