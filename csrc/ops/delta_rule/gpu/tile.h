// Products of 16 × 16 tiles. A warp's sums lie as a left operand does, so a chain of products stays
// in its registers. A lane has pairs of neighbouring columns.
#pragma once

#ifdef __HIP__
#include "gpu/hip/mfma.h"
#else
#include "gpu/cuda/mma.h"
#endif
#include "gpu/pack.h"

namespace kp::gpu {

struct Tile {
#ifdef __HIP__
  static constexpr int kLanes = 64;
#else
  static constexpr int kLanes = 32;
#endif
  static constexpr int kSide = 16, kEach = kSide * kSide / kLanes;

  struct Sums {
    float x[kEach];
  };
  struct Operand {
    uint32_t pairs[kEach / 2];
  };

  static KP_DEVICE int lane() { return threadIdx.x % kLanes; }

#ifdef __HIP__
  static KP_DEVICE int warp() { return __builtin_amdgcn_readfirstlane(threadIdx.x / kLanes); }
  static KP_DEVICE int row(int) { return lane() % 16; }
  static KP_DEVICE int column(int e) { return lane() / 16 * 4 + e; }

  // The tile that starts at a row and a column of shared memory, or its transpose.
  template <bool kTransposed = false, int kPacks>
  static KP_DEVICE Operand load(const Pack<Half> (*rows)[kPacks], int first_row, int first_column) {
    const auto at = [&](int i, int j) {
      return reinterpret_cast<const uint16_t*>(rows[first_row + i]) + first_column + j;
    };
    if constexpr (!kTransposed) {
      const uint2 words = *reinterpret_cast<const uint2*>(at(row(0), column(0)));
      return {{words.x, words.y}};
    }
    const auto pair = [&](int e) {
      return *at(column(e), row(0)) | uint32_t{*at(column(e + 1), row(0))} << 16;
    };
    return {{pair(0), pair(2)}};
  }

  // For the left of a product.
  template <int kPacks>
  static KP_DEVICE Operand load_left(const Pack<Half> (*rows)[kPacks], int first_row,
                                     int first_column) {
    return load(rows, first_row, first_column);
  }

  // sums += a · bᵀ
  template <typename T>
  static KP_DEVICE void multiply(Sums& sums, const Operand& a, const Operand& b) {
    const uint32_t left[kMfmaWords] = {b.pairs[0], b.pairs[1]};
    const uint32_t right[kMfmaWords] = {a.pairs[0], a.pairs[1]};
    sums = __builtin_bit_cast(
        Sums, multiply_add<T>(__builtin_bit_cast(Vector<float, 4>, sums), left, right));
  }

  static KP_DEVICE void meet_warp() {
    __builtin_amdgcn_fence(__ATOMIC_ACQ_REL, "wavefront");
    __builtin_amdgcn_wave_barrier();
  }
#else
  static KP_DEVICE int warp() { return threadIdx.x / kLanes; }
  static KP_DEVICE int row(int e) { return lane() / 4 + e / 4 * 8; }
  static KP_DEVICE int column(int e) { return lane() % 4 * 2 + e / 2 % 2 * 8 + e % 2; }

  template <bool kTransposed = false, int kPacks>
  static KP_DEVICE Operand load(const Pack<Half> (*rows)[kPacks], int first_row, int first_column) {
    const int outer = lane() / 16, inner = lane() / 8 % 2;
    const Pack<Half>* row = rows[first_row + lane() % 8 + 8 * (kTransposed ? inner : outer)];
    const Pack<Half> m =
        load_matrices<kTransposed>(row[first_column / 8 + (kTransposed ? outer : inner)]);
    return {{m.word[0], m.word[1], m.word[2], m.word[3]}};
  }

  // Its registers come in the order that mma wants there, which saves moving them.
  template <int kPacks>
  static KP_DEVICE Operand load_left(const Pack<Half> (*rows)[kPacks], int first_row,
                                     int first_column) {
    const Pack<Half> m =
        load_matrices<false>(rows[first_row + lane() % 16][first_column / 8 + lane() / 16]);
    return {{m.word[0], m.word[2], m.word[1], m.word[3]}};
  }

  template <typename T>
  static KP_DEVICE void multiply(Sums& sums, const Operand& a, const Operand& b) {
    multiply_add<T>(sums.x, sums.x + 4, {{a.pairs[0], a.pairs[2], a.pairs[1], a.pairs[3]}},
                    {{b.pairs[0], b.pairs[1], b.pairs[2], b.pairs[3]}});
  }

  static KP_DEVICE void meet_warp() { __syncwarp(); }
#endif

  // Of element(0), element(1) and so on.
  template <typename T, typename Element>
  static KP_DEVICE Operand rounded(const Element& element) {
    Operand operand;
#pragma unroll
    for (int i = 0; i < kEach / 2; ++i)
      operand.pairs[i] = T::pair(element(2 * i), element(2 * i + 1));
    return operand;
  }

  template <typename T>
  static KP_DEVICE Operand rounded(const Sums& sums) {
    return rounded<T>([&](int e) { return sums.x[e]; });
  }
};

}  // namespace kp::gpu
