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
  const auto in_block = [&p](int64_t address, int block) {
    return reinterpret_cast<Unit*>(address + block * p.block_stride);
  };
  const int64_t units = p.block_bytes / sizeof(Unit);
  const int from = p.src[source], first = source ? most(p.cum_sum[source - 1], 0) : 0;
  const int end = least<int64_t>(p.cum_sum[source], p.destinations);
  if (from < 0 || from >= p.blocks || first >= end) return;
#pragma unroll 1
  for (const int64_t unit : along_x(units)) {
    const Unit key = fetch(in_block(key_address, from)[unit]);
    const Unit value = fetch(in_block(value_address, from)[unit]);
#pragma unroll 1
    for (int copy = first; copy < end; ++copy) {
      const int to = p.dst[copy];
      if (to < 0 || to >= p.blocks) continue;
      in_block(key_address, to)[unit] = key;
      in_block(value_address, to)[unit] = value;
    }
  }
}

// Resident on a multiprocessor. Left to itself, ptxas spills registers to fit eight.
constexpr int kCopyBlocks = 4;

// The addresses may be in device memory, so only the kernel can tell if they are aligned.
KP_DEVICE void copy_layer(const BlockCopyParams& p, int64_t keys, int64_t values) {
  for (const int64_t source : along_y(p.sources)) {
    if (((keys | values | p.block_bytes) | p.block_stride) % kPackBytes == 0) {
      copy_source<uint4>(p, keys, values, source);
    } else {
      copy_source<char>(p, keys, values, source);
    }
  }
}

__global__ __launch_bounds__(kSweepThreads, kCopyBlocks) void copy_blocks(const BlockCopyParams p) {
  for (const int64_t layer : along_z(p.layers)) {
    copy_layer(p, p.key_caches[layer], p.value_caches[layer]);
  }
}

// Addresses from the host travel in the kernel's parameters, which a graph captures by value.
struct ListedLayers {
  static constexpr int64_t kMost = 128;  // half of the 4 KiB that parameters may take

  BlockCopyParams copy;
  int64_t keys[kMost], values[kMost];
};

__global__ __launch_bounds__(kSweepThreads,
                             kCopyBlocks) void copy_listed_blocks(const ListedLayers p) {
  for (const int64_t layer : along_z(p.copy.layers)) {
    copy_layer(p.copy, p.keys[layer], p.values[layer]);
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
  if (p.blocks == 0) return;
  const Launcher launch("block_copy", context);
  const int64_t packs = divide_up(p.block_bytes, kPackBytes);
  if (!p.addresses_on_host) return launch(copy_blocks, sweep(packs, p.sources, p.layers), p);

  ListedLayers listed{p, {}, {}};
  for (int64_t first = 0; first < p.layers; first += ListedLayers::kMost) {
    listed.copy.layers = least(p.layers - first, ListedLayers::kMost);
    for (int64_t i = 0; i < listed.copy.layers; ++i) {
      listed.keys[i] = p.key_caches[first + i], listed.values[i] = p.value_caches[first + i];
    }
    launch(copy_listed_blocks, sweep(packs, p.sources, listed.copy.layers), listed);
  }
}
