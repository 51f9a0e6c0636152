// Attention on matrix instructions, for prefill and decode alike.
//
// K and V each have a buffer in shared memory, and one fills while the other is used. A warp owns
// some rows; in a decode step the warps without any only help to copy.
//
// A platform's matrix.h has all that is particular to it:
//   Shape<D, Dv, kLong>   tile sizes
//   SharedTile, Transfer  see tile_copy.h
//   Warp<T, Shape>        the two products. A lane holds a quarter of the scores and of the sums
//                         of each of its kRows rows; row(), key() and column() say which.
#pragma once

#include "ops/attention/gpu/kernels.h"
#include "ops/attention/gpu/warp_rows.h"

namespace kp::gpu {

template <int kKeys>
struct KeyTable {
  const char *k[kKeys], *v[kKeys];
  RowRange seen_by[kKeys];
};

template <typename T, typename S>
struct TiledShared {
  typename Warp<T, S>::Shared tiles;
  KeyTable<S::kKeys> keys[2];  // of this tile and of the next
  const char* queries[S::kRows];
  Work work;
};

// The last threads do it, as the first ones are the ones with rows in a decode step.
template <typename S>
KP_DEVICE void locate_keys(KeyTable<S::kKeys>& table, const Plan& p, const Work& work, int tile) {
  const int own = threadIdx.x - (S::kThreads - S::kKeys);
  if (own < 0) return;
  const Key key = work.key(p, work.begin + int64_t{tile} * S::kKeys + own);
  table.k[own] = key.k;
  table.v[own] = key.v;
  table.seen_by[own] = key.seen_by;
}

template <typename T, typename S>
__global__ __launch_bounds__(S::kThreads) void attend_in_tiles(const Plan p) {
  extern __shared__ Pack<float> memory[];
  auto& shared = *reinterpret_cast<TiledShared<T, S>*>(memory);
  const Work& work = shared.work;
  if (p.splits > 1) let_next_launch_start();
  if (threadIdx.x == 0) shared.work.template find<S::kKeys>(p);
  __syncthreads();
  if (work.rows == 0) return;

  const int own = threadIdx.x, tiles = divide_up(work.end - work.begin, S::kKeys);
  if (own < S::kRows) shared.queries[own] = own < work.rows ? work.row(own).in<char>(p.q) : nullptr;
  locate_keys<S>(shared.keys[0], p, work, 0);
  __syncthreads();

  Warp<T, S> warp(shared.tiles);
  TileCopy<decltype(shared.tiles.k), Transfer, S::kThreads> k_copy(shared.tiles.k, p.qk_aligned);
  TileCopy<decltype(shared.tiles.v), Transfer, S::kThreads> v_copy(shared.tiles.v, p.v_aligned,
                                                                   p.v_column_stride);
  if (p.has_fp8_cache) k_copy.template widen_to<T>(), v_copy.template widen_to<T>();
  if (tiles > 0) {
    k_copy.start(shared.keys[0].k);
    warp.load_queries(shared.queries, p.q_aligned);
  }
  const bool has_rows = warp.first_row() < work.rows;
  WarpRows<T, S> rows;
  for (int tile = 0; tile < tiles; ++tile) {
    const KeyTable<S::kKeys>& keys = shared.keys[tile % 2];
    KeyTable<S::kKeys>& next_keys = shared.keys[1 - tile % 2];
    k_copy.finish();
    __syncthreads();
    v_copy.start(keys.v);
    if (tile + 1 < tiles) locate_keys<S>(next_keys, p, work, tile + 1);
    if (has_rows) {
      warp.score(rows.scores);
      rows.scale_and_mask(p, keys.seen_by, work.rows);
    }

    v_copy.finish();
    __syncthreads();
    if (tile + 1 < tiles) k_copy.start(next_keys.k);
    if (has_rows) {
      rows.weigh(p.factors.gain);
      warp.accumulate(rows.sums, rows.scores);
    }
  }
  if (has_rows) rows.write(p, work);
}

template <typename T, int kHeadSize, int kValueSize>
AttentionKernel tiled_kernel(bool is_long) {
  const auto describe = [](auto shape) {
    using S = decltype(shape);
    return AttentionKernel{attend_in_tiles<T, S>, S::kRows, S::kThreads, S::kResident,
                           sizeof(TiledShared<T, S>)};
  };

  // Tall tiles use each fragment of K and V twice. Larger heads leave no registers for that.
  if constexpr (kHeadSize <= 128) {
    if (is_long) return describe(Shape<kHeadSize, kValueSize, true>{});
  }
  return describe(Shape<kHeadSize, kValueSize, false>{});
}

template <typename T>
AttentionKernel tiled_attention(const AttentionParams& p) {
  const bool is_long = usual_rows(p) > 128;
  const auto is = [&](int head, int value) { return p.head_size == head && p.value_size == value; };
  if (is(64, 64)) return tiled_kernel<T, 64, 64>(is_long);
  if (is(128, 128)) return tiled_kernel<T, 128, 128>(is_long);
  if (is(192, 128)) return tiled_kernel<T, 192, 128>(is_long);
  if (is(192, 192)) return tiled_kernel<T, 192, 192>(is_long);
  if (is(256, 256)) return tiled_kernel<T, 256, 256>(is_long);
  if (is(512, 512)) return tiled_kernel<T, 512, 512>(is_long);
  if (is(576, 512)) return tiled_kernel<T, 576, 512>(is_long);
  return {};
}

}  // namespace kp::gpu
