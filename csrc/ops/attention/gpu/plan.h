// How a call is cut into blocks. It depends on the shape alone.
//
// The rows of a sequence and KV head are its (query, head of the group) pairs, so that a group
// shares one pass over K and V. A block takes a tile of rows, and one split of the keys they see.
#pragma once

#include "gpu/alignment.h"
#include "gpu/sweep.h"
#include "ops/attention/gpu/softmax.h"
#include "ops/attention/params.h"

namespace kp::gpu {

constexpr int kMostSplits = 128;

struct Plan : AttentionParams {
  ScaleFactors factors;  // any usual scale is all unit, so its scores need no multiplication
  ScoreCap cap;
  int tile_rows, splits;
  int64_t tiles;       // of each sequence; with q_starts, the places for those of all
  int64_t first_item;  // of this launch
  bool q_aligned, qk_aligned, v_aligned, out_aligned;

  // With several splits, each leaves these for the merge: [rows, splits] and [rows, splits, Dv].
  Softmax* partial_states;
  float* partial_values;

  // `resident` is how many of the kernel's blocks a multiprocessor holds.
  Plan(const AttentionParams& p, int rows, int resident, void* scratch = nullptr)
      : AttentionParams(p),
        factors(p.scale, 1 / ScaleFactors::kMostUnit),
        cap(p.softcap, factors.unit),
        tile_rows(rows),
        first_item(0) {
    const int64_t all_tiles = q_tokens * group() / tile_rows;
    tiles = q_starts.data ? all_tiles + batch : divide_up(most_rows(), tile_rows);
    splits = count_splits(q_starts.data ? most(all_tiles, batch) : tiles * batch, resident);
    q_aligned = qk_aligned = are_aligned(bits_of(q), bits_of(k));
    v_aligned = are_aligned(bits_of(v)) && v_column_stride == size_of(dtype);
    if (has_fp8_cache) q_aligned = are_aligned(bits_of(q)), qk_aligned = v_aligned = false;
    out_aligned = are_aligned(bits_of(out));
    partial_values = static_cast<float*>(scratch);
    partial_states = reinterpret_cast<Softmax*>(partial_values + partials() * value_size);
  }

  // That one sequence and KV head can have.
  int64_t most_rows() const { return (is_paged() && !q_starts.data ? 1 : q_tokens) * group(); }
  KP_INLINE int64_t items() const { return tiles * kv_heads * (q_starts.data ? 1 : batch); }
  int64_t scratch_bytes() const {
    return partials() * (value_size * sizeof(float) + sizeof(Softmax));
  }

  // Launches `count` blocks along x, in as many grids as that takes.
  template <typename Derived>
  void run(const Launcher& launch, void (*kernel)(Derived), int64_t count,
           Geometry geometry) const {
    constexpr int64_t kMostBlocks = 1 << 22;  // HIP counts a grid's threads in 32 bits
    for (auto part = static_cast<const Derived&>(*this); part.first_item < count;
         part.first_item += kMostBlocks) {
      geometry.grid.x = least(count - part.first_item, kMostBlocks);
      launch(kernel, geometry, part);
    }
  }

 private:
  static int64_t bits_of(const HeadArray& array) {
    return address_bits(array.data) | array.outer | array.token | array.head;
  }

  int64_t partials() const {
    return splits > 1 ? (is_paged() ? 1 : batch) * q_tokens * q_heads * splits : 0;
  }

  // Enough to fill a large chip once, while a split reads more than it leaves for the merge.
  int count_splits(int64_t row_tiles, int resident) const {
    constexpr int64_t kMultiprocessors = 132, kLeastKeys = 128;
    const int64_t in_window = least(window, max_keys) + least(prefix, max_keys) + tile_rows;
    const int64_t keys = window > 0 ? least(in_window, max_keys) : max_keys;
    const int64_t least_keys = most(kLeastKeys, 4 * least<int64_t>(most_rows(), tile_rows));
    const int64_t to_fill = kMultiprocessors * resident / most<int64_t>(row_tiles * kv_heads, 1);
    return clamp(least(to_fill, keys / least_keys), 1, kMostSplits);
  }
};

}  // namespace kp::gpu
