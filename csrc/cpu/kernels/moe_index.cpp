#include <algorithm>
#include <numeric>
#include <utility>

#include "core/moe.h"
#include "cpu/dispatch.h"
#include "cpu/indices.h"

namespace kp::cpu::KP_ISA {

// A counting sort. The sizes double as each expert's cursor, so it needs no scratch.
void moe_compute_index(const MoeComputeIndexParams& params, const Context&) {
  const MoeComputeIndexParams p = params;  // a copy, which the stores below cannot alias
  check_indices("moe_compute_index", "expert_id", p.ids, p.entries, p.experts, Negatives::padding);
  int32_t* const cursors = p.expert_sizes;
  std::fill_n(cursors, p.experts, 0);
  for (int32_t entry = 0; entry < p.entries; ++entry) {
    if (const int64_t id = p.ids[entry]; id >= 0) ++cursors[id];
  }

  int32_t placed = 0;
  for (int32_t id = 0; id < p.experts; ++id) placed += std::exchange(cursors[id], placed);
  for (int32_t entry = 0; entry < p.entries; ++entry) {
    const int64_t id = p.ids[entry];
    const int32_t place = id < 0 ? -1 : cursors[id]++;
    p.src_dst[entry] = place;
    if (place >= 0) p.dst_src[place] = entry;
  }
  std::fill(p.dst_src + placed, p.dst_src + p.entries, -1);

  // Each cursor has reached its expert's end.
  std::adjacent_difference(cursors, cursors + p.experts, cursors);
}

}  // namespace kp::cpu::KP_ISA

KP_CPU_DISPATCH(moe_compute_index)
