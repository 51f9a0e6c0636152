// CANN's fused attention operator. Only this adapter knows which version a chip takes.
#pragma once

#include "programs/aclnn/session.h"

namespace kp::aclnn {

enum class SparseMode : int64_t { none = 0, top_left = 2, bottom_right = 3 };

struct FusedAttention {
  aclTensor *query, *out;
  aclTensorList *key, *value;
  aclTensor* mask;       // may be null
  aclIntArray* kv_lens;  // may be null
  int64_t heads, kv_heads;
  double scale;
  std::string layout;
  SparseMode sparse_mode;
};

// Queues the operator on the stream. Its workspace belongs to the session.
void launch(Session&, FusedAttention, aclrtStream);

}  // namespace kp::aclnn
