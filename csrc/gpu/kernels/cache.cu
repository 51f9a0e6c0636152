#include "core/cache.h"
#include "gpu/alignment.h"
#include "gpu/sweep.h"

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

// By its words: of a whole struct's copy, nvcc repeats the load at every store.
KP_DEVICE uint4 fetch(const uint4& unit) { return make_uint4(unit.x, unit.y, unit.z, unit.w); }
KP_DEVICE char fetch(const char& unit) { return unit; }

// In units of a pack or a byte. A source is read once, however many copies it has.
template <typename Unit>
KP_DEVICE void copy_source(const BlockCopyParams& p, int64_t key_address, int64_t value_address,
                           int64_t source) {
  Unit* keys = reinterpret_cast<Unit*>(key_address);
  Unit* values = reinterpret_cast<Unit*>(value_address);
  const int64_t units = p.block_bytes / sizeof(Unit), from = p.src[source] * units;
  const int first = source ? most(p.cum_sum[source - 1], 0) : 0;
  const int end = least<int64_t>(p.cum_sum[source], p.destinations);
  if (from < 0 || first >= end) return;
#pragma unroll 1
  for (const int64_t unit : along_x(units)) {
    const Unit key = fetch(keys[from + unit]), value = fetch(values[from + unit]);
#pragma unroll 1
    for (int copy = first; copy < end; ++copy) {
      const int64_t to = p.dst[copy] * units;
      if (to < 0) continue;
      keys[to + unit] = key;
      values[to + unit] = value;
    }
  }
}

// The caches' addresses are in device memory, so only the kernel can tell if they are aligned.
__global__ __launch_bounds__(kSweepThreads) void copy_blocks(const BlockCopyParams p) {
  for (const int64_t layer : along_z(p.layers)) {
    const int64_t keys = p.key_caches[layer], values = p.value_caches[layer];
    for (const int64_t source : along_y(p.sources)) {
      if ((keys | values | p.block_bytes) % kPackBytes == 0) {
        copy_source<uint4>(p, keys, values, source);
      } else {
        copy_source<char>(p, keys, values, source);
      }
    }
  }
}

}  // namespace kp::gpu

void kp::reshape_paged_cache(const ReshapePagedCacheParams& p, const Context& context) {
  using namespace gpu;
  const Launcher launch("reshape_paged_cache", context);
  const bool aligned = are_aligned(p.key.source, p.key.cache, p.key.head_bytes, p.value.source,
                                   p.value.cache, p.value.head_bytes);
  launch(aligned ? write_slots<true> : write_slots<false>,
         sweep(packs_of_head(p), heads_of_token(p), p.tokens), p);
}

void kp::block_copy(const BlockCopyParams& p, const Context& context) {
  using namespace gpu;
  const Launcher launch("block_copy", context);
  launch(copy_blocks, sweep(divide_up(p.block_bytes, kPackBytes), p.sources, p.layers), p);
}
