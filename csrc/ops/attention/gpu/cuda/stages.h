// The tiles of K and V that a group of warps fetches ahead of the groups that use them.
#pragma once

#include "gpu/cuda/hopper.h"
#include "ops/attention/gpu/cuda/matrix.h"
#include "ops/attention/gpu/work.h"

namespace kp::gpu {

// A tensor copy brings a slab of this many keys, which is the usual page. It is used only for keys
// that all exist and follow each other, since what lies beside a key may be NaN, or not there.
constexpr int kBoxKeys = 16;

struct MappedPlan : Plan {
  CUtensorMap k_map, v_map;  // of [outer, head, token, column]
  bool is_mapped;

  MappedPlan(const Plan& plan, bool key_holds_value) : Plan(plan), k_map{}, v_map{} {
    is_mapped = qk_aligned && describe(k_map, k, head_size) &&
                (key_holds_value || (v_aligned && describe(v_map, v, value_size)));
  }

 private:
  bool describe(CUtensorMap& map, const HeadArray& array, int columns) const {
    return describe_rows(
        map, array.data, sizeof(Half),
        {columns, is_paged() ? block_size : max_keys, kv_heads, is_paged() ? blocks : batch},
        {array.token, array.head, array.outer}, kBoxKeys);
  }
};

// Without tensor copies: each of `lanes` names a row, or null for zeros, and the warp moves it.
// `finish_rows` must follow.
template <typename Tile>
KP_DEVICE void start_rows(Tile& tile, int first_row, unsigned lanes, const char* own, bool aligned,
                          int first_column, int columns) {
#pragma unroll 1
  for (; lanes; lanes &= lanes - 1) {
    const int lane = __ffs(lanes) - 1;
    const auto* row = reinterpret_cast<const char*>(shuffle(reinterpret_cast<uint64_t>(own), lane));
#pragma unroll 1
    for (int pack = threadIdx.x % kTeam; pack < columns / 8; pack += kTeam) {
      Pack<Half>& to = tile.at(first_row + lane, first_column / 8 + pack);
      if (aligned || !row) {
        Transfer().start(to, row, pack * kPackBytes);
      } else {
        to = Pack<Half>::load<false>(reinterpret_cast<const Half*>(row) + pack * 8);
      }
    }
  }
}

KP_DEVICE void finish_rows() { Transfer::wait(), fence_proxy(); }

template <typename S>
struct Stages {
  static constexpr int kCount = S::kStages, kFetchingWarps = (S::kKeys + kTeam - 1) / kTeam;
  static constexpr int kColumns = S::kHeadSize + (S::kIsLatent ? 0 : S::kValueSize);

  // A key, and after it the value unless that is the key's first columns.
  using Tile = SwizzledTile<S::kKeys, kColumns>;

  Tile tiles[kCount];
  RowRange seen_by[kCount][S::kKeys];
  Barrier full[kCount], empty[kCount];

  KP_DEVICE void set_up(int reading_warps) {
    for (int stage = 0; stage < kCount; ++stage) {
      full[stage].expect_arrivals(kFetchingWarps), empty[stage].expect_arrivals(reading_warps);
    }
    fence_proxy();
  }

  // A thread has one key of the tile.
  KP_DEVICE void fetch(const MappedPlan& p, const Work& work, int tile) {
    const int own = threadIdx.x % kGroupThreads, lane = own % kTeam, stage = tile % kCount;
    const int leader = lane / kBoxKeys * kBoxKeys;
    const Place place =
        work.place(p, own < S::kKeys ? work.begin + int64_t{tile} * S::kKeys + own : work.end);
    Key key = work.key(p, place);
    if (!key.seen_by.count) key = {};
    const int4 corner{0, shuffle<int>(place.token, leader), int(work.kv_head),
                      shuffle<int>(place.outer, leader)};
    const bool follows =
        key.k && place.outer == corner.w && place.token == corner.y + lane - leader;
    const unsigned in_order = __ballot_sync(kWholeTeam, p.is_mapped && follows);
    const bool is_boxed = uint16_t(~in_order >> leader) == 0;

    empty[stage].wait_for(tile / kCount - 1);
    if (own < S::kKeys) seen_by[stage][own] = key.seen_by;
    if (is_boxed && lane == leader) {
#pragma unroll
      for (int column = 0; column < kColumns; column += 64) {
        const bool is_key = column < S::kHeadSize;
        copy_box(tiles[stage].packs[column / 64][own], is_key ? p.k_map : p.v_map,
                 {is_key ? column : column - S::kHeadSize, corner.y, corner.z, corner.w},
                 full[stage]);
      }
    }
    if (const unsigned others = __ballot_sync(kWholeTeam, !is_boxed && own < S::kKeys)) {
      start_rows(tiles[stage], own - lane, others, key.k, p.qk_aligned, 0, S::kHeadSize);
      if (!S::kIsLatent)
        start_rows(tiles[stage], own - lane, others, key.v, p.v_aligned, S::kHeadSize,
                   S::kValueSize);
      finish_rows();
    }
    const int boxed = __popc(__ballot_sync(kWholeTeam, is_boxed));
    full[stage].arrive(boxed * kColumns * sizeof(Half));
  }
};

}  // namespace kp::gpu
