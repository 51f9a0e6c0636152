// out = a · bᵀ on an H100, for 16-bit factors or FP8 in scaled blocks, plain or in groups.
//
// Blocks stay for many tiles, and work in pairs that each fetch half of the operand that they
// share. In a block one thread fetches, and two groups of four warps multiply 64 rows each.
#pragma once

#include "gpu/cuda/hopper.h"
#include "gpu/launch.h"
#include "gpu/sweep.h"

namespace kp::gpu {

// Arrays are dense and aligned to 16 bytes, as are their rows.
struct GemmParams {
  const void *a, *b;  // [m, k] and [groups, n, k]
  void* out;          // [m, n]
  int m, n, k, groups;
  const int* group_ends;  // the row after each group's last, or null for one group of all
  // For FP8, with a factor for each 128 elements of k: [k / 128, m] and [groups, n / 128, k / 128].
  const float *a_scales, *b_scales;
  bool a_scales_by_row = false;  // they are [m, k / 128] instead
};

struct MappedGemm : GemmParams {
  CUtensorMap a_map, b_map;
};

template <typename T, bool kGrouped>
struct GemmShape {
  static constexpr bool kIsScaled = std::is_same_v<T, Float8>;
  static constexpr int kDepthBytes = 128, kDepth = kDepthBytes / sizeof(T), kBoxRows = 64;

  // Scaled sums take their registers twice.
  static constexpr int kRows = 2 * kGroupRows, kColumns = kIsScaled ? 128 : 256;
  static constexpr int kStages = kIsScaled ? 6 : 4;

  // Sharing b saves most, but would round a small group up to 256 rows.
  static constexpr bool kSharesA = kGrouped;
  static constexpr int kPairRows = kSharesA ? kRows : 2 * kRows;
  static constexpr int kPairColumns = kSharesA ? 2 * kColumns : kColumns;

  using TileA = SwizzledTile<kRows, 64>;
  using TileB = SwizzledTile<kColumns, 64>;
  struct Shared {
    TileA a[kStages];
    TileB b[kStages];
    Barrier full[kStages], empty[kStages];
  };
};

// The block's tiles. They go down bands of a few rows, so that neighbours meet in the cache.
template <typename S>
class GemmTiles {
 public:
  int group = 0, row, column, end_row;

  KP_DEVICE bool next(const GemmParams& p) {
    constexpr int kBand = 8;
    const int columns = divide_up(p.n, S::kPairColumns), rank = blockIdx.x % 2;
    for (; group < p.groups; ++group, first_row_ = end_row) {
      end_row = p.group_ends ? least(most(p.group_ends[group], first_row_), p.m) : p.m;
      const int rows = divide_up(end_row - first_row_, S::kPairRows);
      if (index_ >= rows * columns) {
        index_ -= rows * columns;
        continue;
      }
      const int band = index_ / (kBand * columns) * kBand, place = index_ % (kBand * columns);
      const int height = least(kBand, rows - band);
      row = first_row_ + (band + place % height) * S::kPairRows + !S::kSharesA * rank * S::kRows;
      column = place / height * S::kPairColumns + S::kSharesA * rank * S::kColumns;
      return index_ += gridDim.x / 2, true;
    }
    return false;
  }

 private:
  int index_ = blockIdx.x / 2, first_row_ = 0;
};

template <typename S>
KP_DEVICE void fetch_factors(const MappedGemm& p, typename S::Shared& shared) {
  unsigned step = 0;
  for (GemmTiles<S> tile; tile.next(p);) {
#pragma unroll 1
    for (int at = 0; at < divide_up(p.k, S::kDepth); ++at, ++step) {
      const int stage = step % S::kStages;
      Barrier& full = shared.full[stage];
      const auto fetch = [&](auto& to, int rows, const CUtensorMap& map, int first, int group,
                             bool shares) {
        for (int row = shares * blockIdx.x % 2 * S::kBoxRows; row < rows;
             row += S::kBoxRows << shares) {
          const int4 corner{at * S::kDepthBytes, first + row, group, 0};
          shares ? copy_box_to_pair(to.packs[0][row], map, corner, full)
                 : copy_box(to.packs[0][row], map, corner, full);
        }
      };
      shared.empty[stage].wait_for(step / S::kStages - 1);
      full.arrive_alone((S::kRows + S::kColumns) * S::kDepthBytes);
      fetch(shared.a[stage], S::kRows, p.a_map, tile.row, 0, S::kSharesA);
      fetch(shared.b[stage], S::kColumns, p.b_map, tile.column, tile.group, !S::kSharesA);
    }
  }
}

template <typename T, typename S>
class GemmSums {
 public:
  KP_DEVICE GemmSums(typename S::Shared& shared, int group) : shared_(shared), group_(group) {}

  KP_DEVICE void multiply(const GemmParams& p, const GemmTiles<S>& tile) {
    const int steps = divide_up(p.k, S::kDepth);
#pragma unroll
    for (int i = 0; i < S::kColumns / 2; ++i) sums_[i % 2][i / 2] = 0;
    if constexpr (S::kIsScaled) {
      const int64_t block = least(tile.column, p.n - 1) / 128 + tile.group * divide_up(p.n, 128);
#pragma unroll 1
      for (int at = 0; at < steps; ++at, ++step_) {
        float scales[2], part[2][S::kColumns / 4];
        for (int i = 0; i < 2; ++i) {
          const int row = least(tile.row + own_row(i), tile.end_row - 1);
          scales[i] =
              p.a_scales[p.a_scales_by_row ? int64_t{row} * steps + at : int64_t{at} * p.m + row];
        }
        const float of_b = p.b_scales[block * steps + at];
        start(part), await_products(), pin(part), release(step_);
#pragma unroll
        for (int i = 0; i < S::kColumns / 2; ++i) {
          sums_[i % 2][i / 2] = fmaf(part[i % 2][i / 2], scales[i % 2] * of_b, sums_[i % 2][i / 2]);
        }
      }
    } else {
      pin(sums_);
#pragma unroll 1
      for (int at = 0; at < steps; ++at, ++step_) {
        start(sums_), await_products<1>();
        if (at) release(step_ - 1);
      }
      await_products(), pin(sums_), release(step_ - 1);
    }
  }

  // The four lanes of a row trade pairs, so that each stores a whole pack.
  template <typename Out>
  KP_DEVICE void write(const GemmParams& p, const GemmTiles<S>& tile) const {
    const int lane = threadIdx.x % 4;
#pragma unroll
    for (int j = 0; j < S::kColumns / 4; j += 8) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        auto pack = Pack<Out>::rounded([&](int at) { return sums_[i][j + at]; });
#pragma unroll
        for (int trade = 0; trade < 4; ++trade) {
          const int bit = 1 << trade / 2, first = trade % 2 * (3 - bit);
          uint32_t &low = pack.word[first], &high = pack.word[first + bit];
          const uint32_t got = shuffle_xor(lane & bit ? low : high, bit);
          low = lane & bit ? got : low, high = lane & bit ? high : got;
        }
        const int64_t row = tile.row + own_row(i), column = tile.column + 4 * j + 8 * lane;
        if (row < tile.end_row && column < p.n)
          pack.template store<true>(static_cast<Out*>(p.out) + row * p.n + column);
      }
    }
  }

 private:
  static KP_DEVICE int own_row(int i) {
    return threadIdx.x / kTeam * 16 + 8 * i + threadIdx.x % kTeam / 4;
  }
  KP_DEVICE void release(unsigned step) { shared_.empty[step % S::kStages].arrive_in_pair(); }

  KP_DEVICE void start(float (&to)[2][S::kColumns / 4]) {
    const int stage = step_ % S::kStages;
    const uint64_t a = shared_.a[stage].descriptor() + S::TileA::offset(group_ * kGroupRows, 0);
    const uint64_t b = shared_.b[stage].descriptor();
    shared_.full[stage].wait_for(step_ / S::kStages);
    begin_products();
    const auto multiply = [&](auto adds, int at) {
#pragma unroll
      for (int column = 0; column < S::kColumns; column += 128) {
        multiply_rows<T, 128, adds>(to[0] + column / 4, to[1] + column / 4,
                                    a + S::TileA::offset(0, at), b + S::TileB::offset(column, at));
      }
    };
    multiply(std::bool_constant<!S::kIsScaled>{}, 0);
#pragma unroll
    for (int at = 16; at < 64; at += 16) multiply(std::true_type{}, at);
    commit_products();
  }

  typename S::Shared& shared_;
  const int group_;
  unsigned step_ = 0;
  float sums_[2][S::kColumns / 4];
};

template <typename T, typename Out, typename S>
__global__ __launch_bounds__(3 * kGroupThreads, 1)
    __cluster_dims__(2) void multiply_in_pairs(const __grid_constant__ MappedGemm p) {
  extern __shared__ __align__(1024) char swizzled[];
  auto& shared = *reinterpret_cast<typename S::Shared*>(swizzled);
  if (threadIdx.x < S::kStages) {
    shared.full[threadIdx.x].expect_arrivals(1);
    shared.empty[threadIdx.x].expect_arrivals(2 * 2 * kGroupThreads / kTeam);
    fence_proxy();
  }
  sync_cluster();
  follow_earlier_launch();
  if (const int group = group_index(); group == 2) {
    give_up_registers<40>();
    if (threadIdx.x % kGroupThreads == 0) fetch_factors<S>(p, shared);
    __syncwarp();
  } else {
    take_registers<232>();
    GemmSums<T, S> sums(shared, group);
    for (GemmTiles<S> tile; tile.next(p);)
      sums.multiply(p, tile), sums.template write<Out>(p, tile);
  }
  sync_cluster();  // the other block may still arrive here
}

// Out is of 16 bits. Returns false, with nothing written, for arrays that no tensor map describes.
template <typename T, typename Out>
bool gemm(const Launcher& launch, const GemmParams& p) {
  if (p.m == 0 || p.n == 0) return true;
  MappedGemm mapped{p};
  const auto describe = [&](CUtensorMap& map, const void* data, int64_t rows, int groups) {
    const int64_t bytes = int64_t{p.k} * sizeof(T);
    return describe_rows(map, data, 1, {bytes, rows, groups, 1}, {bytes, rows * bytes, 0}, 64);
  };
  if (p.n % 8 || reinterpret_cast<uintptr_t>(p.out) % kPackBytes) return false;
  if (!describe(mapped.a_map, p.a, p.m, 1) || !describe(mapped.b_map, p.b, p.n, p.groups))
    return false;

  const auto start = [&](auto shape) {
    using S = decltype(shape);
    const int64_t pairs =
        (divide_up(p.m, S::kPairRows) + p.groups - 1) * divide_up(p.n, S::kPairColumns);
    const unsigned blocks = 2 * least<int64_t>(pairs, launch.multiprocessors() / 2);
    launch(multiply_in_pairs<T, Out, S>,
           following({blocks, 3 * kGroupThreads, sizeof(typename S::Shared)}), mapped);
  };
  p.group_ends ? start(GemmShape<T, true>{}) : start(GemmShape<T, false>{});
  return true;
}

}  // namespace kp::gpu
