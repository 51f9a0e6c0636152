#include "cpu/dispatch.h"
#include "cpu/indices.h"
#include "cpu/simd/any_row.h"
#include "cpu/threads.h"
#include "ops/cache_scaled/params.h"

namespace kp::cpu::KP_ISA {
namespace {

// Slots lie anywhere, so no prefetcher foresees the lines of `later_slot`.
template <typename T>
void write_part(const ScaledCacheParams::Part& part, int64_t token, int64_t slot,
                int64_t later_slot) {
  const float inverse = 1 / *part.scale;
  const int64_t heads = part.source.heads.count, width = part.width;
  const AnyRow from = part.source.at(token, 0), to = part.cache.at(slot, 0);
  const AnyRow later = part.cache.at(later_slot, 0);
  const int64_t from_step = part.source.heads.stride, to_step = part.cache.heads.stride;
  for (int64_t head = 0; head < heads; ++head) {
    for (int64_t i = 0; i < width; i += 64) prefetch<kL2>(later.data, head * to_step + i);
    const AnyRow x = from.bytes_on(head * from_step);
    scale_to_fp8<T>(to.bytes_on(head * to_step), x, x.bytes_on(kPageBytes), width, inverse);
  }
}

}  // namespace

void write_scaled_cache(const ScaledCacheParams& p, const Context&) {
  check_indices(p.op, "slot_mapping", p.slots, p.tokens, p.capacity, Negatives::padding);
  const int64_t bytes = 3 * p.first.source.heads.count * (p.first.width + p.second.width);
  parallel_ranges(p.tokens, bytes, [&](int64_t begin, int64_t end) {
    const RowAhead ahead(bytes, end);
    for (int64_t token = begin; token < end; ++token) {
      const int64_t slot = p.slots[token], later = p.slots[ahead(token)];
      if (slot < 0) continue;
      for (const auto* part : {&p.first, &p.second}) {
        with_type(part->source.type, [&](auto element) {
          write_part<decltype(element)>(*part, token, slot, later < 0 ? slot : later);
        });
      }
    }
  });
}

}  // namespace kp::cpu::KP_ISA

KP_CPU_DISPATCH(write_scaled_cache)
