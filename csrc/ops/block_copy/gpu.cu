#include "gpu/pack.h"
#include "gpu/sweep.h"
#include "ops/block_copy/params.h"

namespace kp::gpu {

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
