// Attention's two products on MFMA 16x16x16, or 16x16x32 on gfx950.
//
// Both are computed transposed, Sᵀ = K Qᵀ and Oᵀ = Vᵀ Pᵀ. A lane then keeps one row throughout,
// and the scores come out in the layout that the second product takes them in. The order of a
// product's inner index is free, so each lane takes whichever elements it can read at once.
#pragma once

#include "gpu/hip/mfma.h"
#include "ops/attention/gpu/tile_copy.h"

namespace kp::gpu {

template <int kHead, int kValue, bool kLong>
struct Shape {
  static constexpr int kHeadSize = kHead, kValueSize = kValue;
  static constexpr int kWaves = 4, kWarpRows = kLong ? 32 : 16, kWarpColumns = kValue;
  static constexpr int kRows = kWaves * kWarpRows, kThreads = 64 * kWaves;

  // gfx942 has 64 KiB of LDS, and gfx950 160.
  static constexpr int kMostKeys = kHead <= 256 || kIsGfx950 ? 32 : 16;
  static constexpr int kKeys = kHead <= (kLong ? 64 : 128) ? 64 : kMostKeys;

  // Counted for 132 multiprocessors: these chips have twice as many compute units.
  static constexpr int kResident = kIsGfx950 && kHead <= 256 ? 4 : 2;
};

template <int kRowCount, int kColumns>
struct SharedTile {
  static constexpr int kRows = kRowCount, kPacks = kColumns / 8;

  // With two spare packs a row, the lanes that share a pass over the banks meet on none, on either
  // chip: not in K's 16-byte reads down a column, nor in V's 8-byte reads along rows four apart.
  Pack<Half> packs[kRows][kPacks + 2];

  KP_DEVICE Pack<Half>& at(int row, int pack) { return packs[row][pack]; }
};

// A pack waits in registers while the wave computes.
struct Transfer {
  using Words = Vector<uint32_t, 4>;

  Words held;

  // A pointer that came from LDS is flat unless it is said to be global.
  KP_DEVICE void start(Pack<Half>&, const char* row, int offset) {
    using Global = const __attribute__((address_space(1))) Words*;
    held = row ? *reinterpret_cast<Global>(reinterpret_cast<uintptr_t>(row + offset)) : Words{};
  }

  KP_DEVICE void finish(Pack<Half>& to) const { reinterpret_cast<Words&>(to) = held; }
  static KP_DEVICE void wait() {}
};

// One MFMA, on four floats that lie kStep apart.
template <typename T, int kStep>
KP_DEVICE void multiply_add(float* sum, const uint32_t* a, const uint32_t* b) {
  const Vector<float, 4> result =
      multiply_add<T>(Vector<float, 4>{sum[0], sum[kStep], sum[2 * kStep], sum[3 * kStep]}, a, b);
#pragma unroll
  for (int r = 0; r < 4; ++r) sum[r * kStep] = result[r];
}

template <typename T, typename S>
class Warp {
  static constexpr int kSteps = S::kHeadSize / 32;

 public:
  static constexpr int kLanes = 64, kRows = S::kWarpRows / 16, kRun = 8;

  struct Shared {
    SharedTile<S::kKeys, S::kHeadSize> k;
    SharedTile<S::kKeys, S::kValueSize> v;
  };

  KP_DEVICE explicit Warp(Shared& shared) : shared_(shared) {}

  static KP_DEVICE int first_row() {
    return __builtin_amdgcn_readfirstlane(threadIdx.x / kLanes) * S::kWarpRows;
  }
  static KP_DEVICE int row(int i) { return threadIdx.x / kLanes * S::kWarpRows + i * 16 + place(); }
  static KP_DEVICE int key(int j) { return j / 4 * 16 + j % 4 + quarter() * 4; }
  static KP_DEVICE int column(int j) { return j / 16 * 64 + j % 16 + quarter() * 16; }
  static KP_DEVICE bool any(bool condition) { return __builtin_amdgcn_ballot_w64(condition); }

  template <typename Combine>
  static KP_DEVICE float over_row(float x, Combine combine) {
    x = combine(x, __shfl_xor(x, 16, kLanes));
    return combine(x, __shfl_xor(x, 32, kLanes));
  }

  // They stay in registers, which leaves the LDS to K and V.
  KP_DEVICE void load_queries(const char* const* rows, bool aligned) {
    using P = Pack<Half>;
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const auto* query = reinterpret_cast<const Half*>(rows[row(i)]);
      const auto load = [&](const auto& pack_at) __attribute__((always_inline)) {
#pragma unroll
        for (int step = 0; step < kSteps; ++step) {
          queries_[i][step] = pack_at(query + step * 32 + quarter() * 8);
        }
      };
      load([](const Half*) { return P{}; });
      if (query && aligned) load([](const Half* from) { return P::load<true>(from); });
      if (query && !aligned) load([](const Half* from) { return P::load<false>(from); });
    }
  }

  KP_DEVICE void score(float (&scores)[kRows][S::kKeys / 4]) const {
#pragma unroll
    for (int i = 0; i < kRows * S::kKeys / 4; ++i) scores[i % kRows][i / kRows] = 0;
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
#pragma unroll
      for (int j = 0; j < S::kKeys / 4; j += 4) {
        const Pack<Half> k = shared_.k.at(4 * j + place(), 4 * step + quarter());
#pragma unroll
        for (int n = 0; n < kRows * 4; n += kMfmaWords) {
          multiply_add<T, 1>(scores[n / 4] + j, k.word + n % 4, queries_[n / 4][step].word + n % 4);
        }
      }
    }
  }

  // A lane reads four neighbouring columns of each of its keys, and gives one to each of four
  // instructions. So of every 64 columns it ends up with 16 neighbours.
  KP_DEVICE void accumulate(float (&sums)[kRows][S::kWarpColumns / 4],
                            const float (&weights)[kRows][S::kKeys / 4]) const {
#pragma unroll
    for (int j = 0; j < S::kKeys / 4; j += 2 * kMfmaWords) {
      uint32_t rounded[kRows][kMfmaWords];
#pragma unroll
      for (int n = 0; n < kRows * kMfmaWords; ++n) {
        const float* pair = weights[n / kMfmaWords] + j + n % kMfmaWords * 2;
        rounded[n / kMfmaWords][n % kMfmaWords] = T::pair(pair[0], pair[1]);
      }
#pragma unroll
      for (int group = 0; group < S::kValueSize / 64; ++group) {
        Vector<uint32_t, 2> fours[2 * kMfmaWords];
#pragma unroll
        for (int e = 0; e < 2 * kMfmaWords; ++e) {
          const Pack<Half>& pack = shared_.v.at(key(j + e), group * 8 + place() / 2);
          fours[e] = reinterpret_cast<const Vector<uint32_t, 2>*>(&pack)[place() % 2];
        }
#pragma unroll
        for (int c = 0; c < 4; ++c) {
          uint32_t column[kMfmaWords];
#pragma unroll
          for (int w = 0; w < kMfmaWords; ++w) {
            column[w] = pair_of_halves(fours[2 * w][c / 2], fours[2 * w + 1][c / 2], c % 2);
          }
#pragma unroll
          for (int i = 0; i < kRows; ++i) {
            multiply_add<T, 4>(sums[i] + group * 16 + c, column, rounded[i]);
          }
        }
      }
    }
  }

 private:
  static KP_DEVICE unsigned place() { return threadIdx.x % 16; }
  static KP_DEVICE unsigned quarter() { return threadIdx.x / 16 % 4; }

  Shared& shared_;
  Pack<Half> queries_[kRows][kSteps];
};

}  // namespace kp::gpu
