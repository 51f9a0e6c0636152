// The attention kernels. Each is compiled in a file of its own, so that they build in parallel.
#pragma once

#include "ops/attention/gpu/plan.h"

namespace kp::gpu {

struct AttentionKernel {
  void (*function)(Plan);
  int tile_rows, threads;  // 0 if there is no kernel for the call
  int resident;            // blocks on a multiprocessor
  size_t shared_bytes;
  // In place of `function`, for a kernel that takes more than the plan.
  void (*start)(const Plan&, const Launcher&, int64_t blocks, Geometry) = nullptr;
};

// For any dtype, head size and chip.
AttentionKernel plain_attention(const AttentionParams&);

// On matrix instructions, for the common head sizes.
template <typename T>
AttentionKernel tiled_attention(const AttentionParams&);

// On an H100, for prefill and MLA.
AttentionKernel warpgroup_attention(const AttentionParams&);

// The rows of an average sequence and KV head.
inline int64_t usual_rows(const AttentionParams& p) {
  return (p.is_paged() ? p.q_tokens / most<int64_t>(p.batch, 1) : p.q_tokens) * p.group();
}

}  // namespace kp::gpu
