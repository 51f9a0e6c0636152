#include "gpu/alignment.h"
#include "gpu/sweep.h"
#include "ops/cache_write/params.h"

namespace kp::gpu {

using Bytes = Pack<char>;

// One pack of a key or of a value. The two may differ in size, so a thread may lack either.
template <bool kAligned>
struct Transfer {
  const CacheWrite& write;
  int64_t head, offset;

  KP_DEVICE bool exists() const { return head < write.source.count && offset < write.head_bytes; }

  KP_DEVICE char* in(const Heads& heads, int64_t token) const {
    return heads.tokens.at<char>(token) + head * heads.stride + offset;
  }

  KP_DEVICE Bytes load(int64_t token) const {
    if (!exists()) return {};
    return Bytes::load<kAligned>(in(write.source, token), write.head_bytes - offset);
  }

  KP_DEVICE void store(int64_t slot, const Bytes& bytes) const {
    if (exists()) bytes.store<kAligned>(in(write.cache, slot), write.head_bytes - offset);
  }
};

KP_INLINE int64_t packs_of_head(const ReshapePagedCacheParams& p) {
  return divide_up(most(p.key.head_bytes, p.value.head_bytes), kPackBytes);
}

KP_INLINE int64_t heads_of_token(const ReshapePagedCacheParams& p) {
  return most(p.key.source.count, p.value.source.count);
}

template <bool kAligned>
__global__ __launch_bounds__(kSweepThreads) void write_slots(const ReshapePagedCacheParams p) {
  for (const int64_t token : along_z(p.tokens)) {
    const int64_t slot = p.slots[token];
    for (const int64_t head : along_y(heads_of_token(p))) {
      for (const int64_t pack : along_x(packs_of_head(p))) {
        // The loads do not wait for the slot.
        const Transfer<kAligned> key{p.key, head, pack * kPackBytes};
        const Transfer<kAligned> value{p.value, head, pack * kPackBytes};
        const Bytes key_bytes = key.load(token), value_bytes = value.load(token);
        if (slot < 0 || slot >= p.capacity) continue;
        key.store(slot, key_bytes);
        value.store(slot, value_bytes);
      }
    }
  }
}

}  // namespace kp::gpu

void kp::reshape_paged_cache(const ReshapePagedCacheParams& p, const Context& context) {
  using namespace gpu;
  const Launcher launch(p.op, context);
  const bool aligned = are_aligned(p.key.source, p.key.cache, p.key.head_bytes, p.value.source,
                                   p.value.cache, p.value.head_bytes);
  launch(aligned ? write_slots<true> : write_slots<false>,
         sweep(packs_of_head(p), heads_of_token(p), p.tokens), p);
}
