#include "cpu/dispatch.h"
#include "cpu/indices.h"
#include "cpu/simd/any_row.h"
#include "cpu/threads.h"
#include "ops/cache_scaled/params.h"

namespace kp::cpu::KP_ISA {
namespace {

void write_part(const ScaledCacheParams::Part& part, int64_t token, int64_t slot) {
  const Floats inverse = splat(1 / *part.scale);
  for (int64_t head = 0; head < part.source.heads.count; ++head) {
    const AnyRow from = part.source.at(token, head), to = part.cache.at(slot, head);
    for_blocks(part.width, [&](int64_t i, auto span) KP_INLINE_LAMBDA {
      prefetch((from + i).bytes_on(kPageBytes));
      store(AnyRow{Float::fp8, to.data + i}, load(from + i, span) * inverse, span);
    });
  }
}

}  // namespace

void write_scaled_cache(const ScaledCacheParams& p, const Context&) {
  check_indices(p.op, "slot_mapping", p.slots, p.tokens, p.capacity, Negatives::padding);
  const int64_t bytes = 3 * p.first.source.heads.count * (p.first.width + p.second.width);
  parallel_ranges(p.tokens, bytes, [&](int64_t begin, int64_t end) {
    for (int64_t token = begin; token < end; ++token) {
      const int64_t slot = p.slots[token];
      if (slot >= 0) write_part(p.first, token, slot), write_part(p.second, token, slot);
    }
  });
}

}  // namespace kp::cpu::KP_ISA

KP_CPU_DISPATCH(write_scaled_cache)
