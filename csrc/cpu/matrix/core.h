// The one matrix product: sums[i][n] = Σ_j a[i][j] · b[j][n].
//
// `a` is used where it lies, as rows of weights or of keys are. `b` is a packed panel: a few
// vectors of tokens or queries for each j, which lie along the lanes as they do in the sums. j
// counts words of 32 bits, and a unit says whether a word is a float or a pair of bf16.
#pragma once

#include <type_traits>

#include "cpu/matrix/tiles.h"
#include "cpu/simd/block.h"

namespace kp::cpu::KP_ISA {

// The words of `a`. Steps are in bytes, and tiles need an inner step of one word.
struct Matrix {
  const char* data;
  int64_t outer_step, inner_step = 4;

  Matrix from(int64_t outer, int64_t inner) const {
    return {data + outer * outer_step + inner * inner_step, outer_step, inner_step};
  }
};

// A way to take the sums: put(i, n, sums). Tiles know this one, and store straight to it.
template <int kVectors>
struct Overwrite {
  Floats* to;
  KP_INLINE void operator()(int i, int n, Floats sums) const { to[i * kVectors + n] = sums; }
};

// A unit's multiply() reads `a` up to a multiple of kOuterStep rows, and gives sums for them all.
// `inner` is a multiple of kInnerStep. It calls meanwhile() at short intervals.
template <bool kPairs>
struct VectorUnit {
  static constexpr int kPerWord = kPairs ? 2 : 1, kOuterStep = 8, kInnerStep = 1;
  // 4 × 3 accumulators, 3 operands and one broadcast fill the 16 registers of AVX2.
  static constexpr int kMostVectors = 3;
  static constexpr bool kRunsApart = false;  // from the vector instructions
  struct Lease {};

  template <int kVectors, typename Put, typename Meanwhile>
  [[gnu::noinline]] static void multiply(Matrix a, const Floats* b, int outer, int inner,
                                         const Put put, Meanwhile& meanwhile) {
    constexpr int kOuter = kVectors == 1 || kLanes == 16 ? 8 : 4;
    for (int first = 0; first < outer; first += kOuter) {
      meanwhile();
      Floats sums[kOuter][kVectors] = {};
      const char* words = a.data + first * a.outer_step;
#pragma GCC unroll 4
      for (int64_t j = 0; j < inner; ++j, words += a.inner_step) {
        for (int i = 0; i < kOuter; ++i) {
          for (int n = 0; n < kVectors; ++n) {
            sums[i][n] = add_product(words + i * a.outer_step, b[j * kVectors + n], sums[i][n]);
          }
        }
      }
#pragma GCC unroll 8
      for (int i = 0; i < kOuter; ++i) {
#pragma GCC unroll 3
        for (int n = 0; n < kVectors; ++n) put(first + i, n, sums[i][n]);
      }
    }
  }

  // Word by word.
  static KP_INLINE Floats add_products(Floats a, Floats b, Floats sums) {
    if constexpr (kPairs) return dot_pairs(bit_cast<Words>(a), bit_cast<Words>(b), sums);
    return fma(a, b, sums);
  }

 private:
  static KP_INLINE Floats add_product(const char* word, Floats b, Floats sums) {
    return add_products(bit_cast<Floats>(Words{} + load_vector<uint32_t>(word)), b, sums);
  }
};
using Singles = VectorUnit<false>;

#ifdef KP_TILES
// Four tiles of sums, from two of `a` and two of `b`: one load for each product.
struct TileUnit {
  static constexpr int kPerWord = 2, kOuterStep = 32, kInnerStep = tiles::kRows, kMostVectors = 2;
  static constexpr bool kRunsApart = true;
  using Lease = tiles::Lease;

  template <int kVectors, typename Put, typename Meanwhile>
  [[gnu::noinline]] static void multiply(Matrix a, const Floats* b, int outer, int inner,
                                         const Put put, Meanwhile& meanwhile) {
    if constexpr (std::is_same_v<Put, Overwrite<kVectors>>) {
      for (int first = 0; first < outer; first += kOuterStep) {
        begin<kVectors>(a.from(first, 0), b, inner, meanwhile);
        finish<kVectors>(put.to + first * kVectors);
      }
    } else {
      // A block's sums are taken while the next block's are under way.
      Floats sums[kOuterStep * kVectors];
      for (int first = 0; first - kOuterStep < outer; first += kOuterStep) {
        if (first < outer) begin<kVectors>(a.from(first, 0), b, inner, meanwhile);
        for (int i = 0; first > 0 && i < kOuterStep; ++i) {
          for (int n = 0; n < kVectors; ++n) put(first - kOuterStep + i, n, sums[i * kVectors + n]);
        }
        if (first < outer) finish<kVectors>(sums);
      }
    }
  }

 private:
  template <int kVectors, typename Meanwhile>
  static KP_INLINE void begin(Matrix a, const Floats* b, int inner, Meanwhile& meanwhile) {
    using namespace tiles;
    clear<0>(), clear<1>();
    if constexpr (kVectors == 2) clear<2>(), clear<3>();
    for (int j = 0; j < inner; j += kInnerStep) {
      tiles::load<4>(a.from(0, j).data, a.outer_step);
      tiles::load<6>(b + j * kVectors, kVectors * sizeof(Floats));
      multiply_add<0, 4, 6>();
      tiles::load<5>(a.from(kRows, j).data, a.outer_step);
      multiply_add<1, 5, 6>();
      if constexpr (kVectors == 2) {
        tiles::load<7>(b + j * kVectors + 1, kVectors * sizeof(Floats));
        multiply_add<2, 4, 7>();
        multiply_add<3, 5, 7>();
      }
      meanwhile();
    }
  }

  template <int kVectors>
  static KP_INLINE void finish(Floats* sums) {
    constexpr int64_t kStep = kVectors * sizeof(Floats);
    tiles::store<0>(sums, kStep);
    tiles::store<1>(sums + tiles::kRows * kVectors, kStep);
    if constexpr (kVectors == 2) {
      tiles::store<2>(sums + 1, kStep);
      tiles::store<3>(sums + tiles::kRows * kVectors + 1, kStep);
    }
  }
};
using Bf16Unit = TileUnit;
#else
using Bf16Unit = VectorUnit<kHasDotPairs>;
#endif

// Calls work(count), with a panel's count of vectors as a type.
template <typename Unit, typename Work>
KP_INLINE void with_vectors(int vectors, const Work& work) {
  if (vectors == 1) return work(std::integral_constant<int, 1>{});
  if (vectors == 2) return work(std::integral_constant<int, 2>{});
  if constexpr (Unit::kMostVectors > 2) work(std::integral_constant<int, 3>{});
}

}  // namespace kp::cpu::KP_ISA
