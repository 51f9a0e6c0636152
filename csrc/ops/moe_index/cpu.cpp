#include <algorithm>
#include <numeric>
#include <utility>

#include "cpu/dispatch.h"
#include "cpu/indices.h"
#include "ops/moe_index/params.h"

namespace kp::cpu::KP_ISA {

namespace {

// A counting sort. The sizes double as each expert's cursor, so it needs no scratch. `p` and `ids`
// are copies, which the stores cannot alias.
template <typename Ids>
void sort_entries(const MoeComputeIndexParams p, const Ids ids) {
  int32_t* const cursors = p.expert_sizes;
  std::fill_n(cursors, p.experts, 0);
  for (int32_t entry = 0; entry < p.entries; ++entry) {
    const int64_t id = ids[entry];
    if (id >= p.experts) index_error(p.op, p.ids_name, entry, id, 0, p.experts - 1);
    if (id >= 0) ++cursors[id];
  }

  int32_t placed = 0;
  for (int32_t id = 0; id < p.experts; ++id) placed += std::exchange(cursors[id], placed);
  for (int32_t entry = 0; entry < p.entries; ++entry) {
    const int64_t id = ids[entry];
    p.src_dst[entry] = id < 0 ? -1 : cursors[id]++;
  }

  // Apart from the loop above, where each cursor's load would wait for these stores' addresses.
  for (int32_t entry = 0; entry < p.entries; ++entry) {
    if (const int32_t place = p.src_dst[entry]; place >= 0) p.dst_src[place] = entry;
  }
  std::fill(p.dst_src + placed, p.dst_src + p.entries, -1);

  // Each cursor has reached its expert's end.
  std::adjacent_difference(cursors, cursors + p.experts, cursors);
}

}  // namespace

// Its outputs are all new, so a bad id that is found on the way has changed nothing of the
// caller's.
void moe_compute_index(const MoeComputeIndexParams& p, const Context&) {
  const Rows& ids = p.ids.elements;
  if (ids.axes > 1 || ids.stride[0] != (p.ids.is_64_bit ? 8 : 4)) return sort_entries(p, p.ids);
  if (p.ids.is_64_bit) return sort_entries(p, ids.at<const int64_t>(0));
  sort_entries(p, ids.at<const int32_t>(0));
}

}  // namespace kp::cpu::KP_ISA

KP_CPU_DISPATCH(moe_compute_index)
