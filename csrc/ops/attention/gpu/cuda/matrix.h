// Attention's two products on mma.sync m16n8k16, fed by cp.async and ldmatrix.
#pragma once

#include "gpu/cuda/mma.h"
#include "ops/attention/gpu/tile_copy.h"

namespace kp::gpu {

template <int kHead, int kValue, bool kLong>
struct Shape {
  static constexpr int kHeadSize = kHead, kValueSize = kValue;

  // The sums of 512 columns do not fit one warp's registers, so two warps share those rows.
  static constexpr int kRowWarps = 4, kColumnWarps = kValue > 256 ? 2 : 1;
  static constexpr int kWarpRows = kLong ? 32 : 16, kWarpColumns = kValue / kColumnWarps;
  static constexpr int kRows = kRowWarps * kWarpRows, kThreads = 32 * kRowWarps * kColumnWarps;

  // As many as leave the scores in registers beside the sums.
  static constexpr int kKeys = kValue > 128 ? 32 : kLong && kValue > 64 ? 48 : 64;
  static constexpr int kResident = kHead > 256 ? 1 : kHead > 128 || kLong ? 2 : 3;
};

// With an odd number of packs from row to row, the eight rows of an ldmatrix share no bank.
template <int kRowCount, int kColumns>
struct SharedTile {
  static constexpr int kRows = kRowCount, kPacks = kColumns / 8;

  Pack<Half> packs[kRows][kPacks + 1];

  KP_DEVICE Pack<Half>& at(int row, int pack) { return packs[row][pack]; }
};

struct Transfer {
  KP_DEVICE void start(Pack<Half>& to, const char* row, int offset) const {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(&to)),
                 "l"(row + offset), "r"(row ? kPackBytes : 0));
  }

  KP_DEVICE void finish(Pack<Half>&) const {}
  static KP_DEVICE void wait() { asm volatile("cp.async.wait_all;" ::: "memory"); }
};

template <typename T, typename S>
class Warp {
  static constexpr int kRowTiles = S::kWarpRows / 16;

 public:
  static constexpr int kLanes = 32, kRows = 2 * kRowTiles, kRun = 2;

  struct Shared {
    SharedTile<S::kRows, S::kHeadSize> q;
    SharedTile<S::kKeys, S::kHeadSize> k;
    SharedTile<S::kKeys, S::kValueSize> v;
  };

  KP_DEVICE explicit Warp(Shared& shared) : shared_(shared) {}

  static KP_DEVICE int first_row() { return threadIdx.x / kLanes / S::kColumnWarps * S::kWarpRows; }
  static KP_DEVICE int row(int i) { return first_row() + i * 8 + lane() / 4; }
  static KP_DEVICE int key(int j) { return j / 2 * 8 + j % 2 + lane() % 4 * 2; }
  static KP_DEVICE int column(int j) { return first_column() + key(j); }
  static KP_DEVICE bool any(bool condition) { return __any_sync(kWholeTeam, condition); }

  template <typename Combine>
  static KP_DEVICE float over_row(float x, Combine combine) {
    x = combine(x, shuffle_xor(x, 1));
    return combine(x, shuffle_xor(x, 2));
  }

  // They arrive with the first tile of K.
  KP_DEVICE void load_queries(const char* const* rows, bool aligned) const {
    TileCopy<decltype(shared_.q), Transfer, S::kThreads>(shared_.q, aligned).start(rows);
  }

  KP_DEVICE void score(float (&scores)[kRows][S::kKeys / 4]) const {
    const int q_row = first_row() + lane() % 16, q_pack = lane() / 16;
    const int k_row = lane() / 16 * 8 + lane() % 8, k_pack = lane() / 8 % 2;
#pragma unroll
    for (int i = 0; i < kRows * S::kKeys / 4; ++i) scores[i % kRows][i / kRows] = 0;
#pragma unroll
    for (int pack = 0; pack < S::kHeadSize / 8; pack += 2) {
      Pack<Half> q[kRowTiles];
#pragma unroll
      for (int t = 0; t < kRowTiles; ++t) {
        q[t] = load_matrices<false>(shared_.q.at(q_row + 16 * t, q_pack + pack));
      }
#pragma unroll
      for (int j = 0; j < S::kKeys / 4; j += 4) {
        const Pack<Half> k = load_matrices<false>(shared_.k.at(k_row + 4 * j, k_pack + pack));
#pragma unroll
        for (int t = 0; t < kRowTiles; ++t) {
          multiply_add<T>(scores[2 * t] + j, scores[2 * t + 1] + j, q[t], k);
        }
      }
    }
  }

  KP_DEVICE void accumulate(float (&sums)[kRows][S::kWarpColumns / 4],
                            const float (&weights)[kRows][S::kKeys / 4]) const {
    const int v_row = lane() % 16, v_pack = first_column() / 8 + lane() / 16;
#pragma unroll
    for (int j = 0; j < S::kKeys / 4; j += 4) {
      // The scores came out in the layout that this product takes them in.
      Pack<Half> rounded[kRowTiles];
#pragma unroll
      for (int i = 0; i < 4 * kRowTiles; ++i) {
        const float* pair = weights[i / 4 * 2 + i % 2] + j + (i & 2);
        rounded[i / 4].word[i % 4] = T::pair(pair[0], pair[1]);
      }
#pragma unroll
      for (int c = 0; c < S::kWarpColumns / 4; c += 4) {
        const Pack<Half> v = load_matrices<true>(shared_.v.at(v_row + 4 * j, v_pack + c / 2));
#pragma unroll
        for (int t = 0; t < kRowTiles; ++t) {
          multiply_add<T>(sums[2 * t] + c, sums[2 * t + 1] + c, rounded[t], v);
        }
      }
    }
  }

 private:
  static KP_DEVICE unsigned lane() { return threadIdx.x % kLanes; }
  static KP_DEVICE int first_column() {
    return threadIdx.x / kLanes % S::kColumnWarps * S::kWarpColumns;
  }

  Shared& shared_;
};

}  // namespace kp::gpu
