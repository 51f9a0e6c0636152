#include "ops/cache_write/params.h"

#include "cpu/dispatch.h"
#include "cpu/indices.h"
#include "cpu/simd/output.h"
#include "cpu/threads.h"

namespace kp::cpu::KP_ISA {
namespace {

int64_t token_bytes(const CacheWrite& write) { return write.source.count * write.head_bytes; }

KP_INLINE void write_token(const CacheWrite& write, int64_t token, int64_t slot,
                           const Output& output) {
  if (token_bytes(write) == 0) return;
  const char* from = write.source.tokens.at<char>(token);
  char* to = write.cache.tokens.at<char>(slot);
  for (int64_t head = 0; head < write.source.count; ++head) {
    output.copy(to + head * write.cache.stride, from + head * write.source.stride,
                write.head_bytes);
  }
}

}  // namespace

void reshape_paged_cache(const ReshapePagedCacheParams& p, const Context&) {
  check_indices(p.op, p.slots_name, p.slots, p.tokens, p.capacity, Negatives::padding);
  const int64_t bytes = token_bytes(p.key) + token_bytes(p.value);
  parallel_ranges(p.tokens, 2 * bytes, [&](int64_t begin, int64_t end) {
    const Output output(p.tokens * bytes);
    for (int64_t token = begin; token < end; ++token) {
      const int64_t slot = p.slots[token];
      if (slot < 0) continue;
      write_token(p.key, token, slot, output);
      write_token(p.value, token, slot, output);
    }
  });
}

}  // namespace kp::cpu::KP_ISA

KP_CPU_DISPATCH(reshape_paged_cache)
