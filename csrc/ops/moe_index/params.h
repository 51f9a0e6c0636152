#pragma once

#include "core/backend.h"
#include "core/rows.h"

namespace kp {

// A stable sort of the entries by expert. Negative ids are padding. With no entries it still runs,
// to zero the sizes.
struct MoeComputeIndexParams {
  int32_t entries, experts;
  Indices ids;
  int32_t *src_dst, *dst_src;  // [entries]
  int32_t* expert_sizes;       // [experts]
  const char *op = "moe_compute_index", *ids_name = "expert_id";
};
KP_KERNEL void moe_compute_index(const MoeComputeIndexParams&, const Context&);
KP_KERNEL int64_t moe_compute_index_scratch_bytes(const MoeComputeIndexParams&);

}  // namespace kp
