// The narrow kernel's inner loops. Columns lie along the lanes, and K and V are used where they
// are, in their own type. The rows of a band, 1, 2 or 4 of them, share each load.
#pragma once

#include "cpu/attention/softmax.h"
#include "cpu/simd/output.h"

namespace kp::cpu::KP_ISA {

// Keys in a step, and the fewest accumulators in a loop: enough to keep two multipliers busy. More
// keys, each from a stream of its own, would exceed the ways of a cache.
constexpr int kStep = 8;

// A tile is padded to whole steps, and to whole vectors of scores.
constexpr int kPaddedKeys = std::max(kStep, kLanes);

// kStep keys of one head, in K or in V.
struct Step {
  const char* const* rows;
  int64_t offset;  // of the head, in bytes

  template <typename T>
  KP_INLINE const T* at(int key, int64_t column) const {
    return reinterpret_cast<const T*>(rows[key] + (offset + column * int64_t{sizeof(T)}));
  }
};

// Lanes with bit kBit clear come from the first operand, and the others from the second.
template <int kBit, bool kCrossed>
struct Fold {
  static constexpr int lane(int i) { return (kCrossed ? i ^ kBit : i) + (i & kBit ? kLanes : 0); }
};

// Two lanes of each four, from the two operands in turn. One instruction on every set.
template <int kFirst>
struct Zip {
  static constexpr int lane(int i) { return i / 4 * 4 + kFirst + i % 4 / 2 + i % 2 * kLanes; }
};

// The lanes of the result whose index is i modulo kCount add up to the sum of the lanes of x[i].
template <int kCount = kLanes>
KP_INLINE Floats sum_each(const Floats* x) {
  if constexpr (kCount == 2) {
    return shuffle<Zip<0>>(x[0], x[1]) + shuffle<Zip<2>>(x[0], x[1]);
  } else {
    constexpr int kBit = kCount / 2;
    const Floats a = sum_each<kBit>(x), b = sum_each<kBit>(x + kBit);
    return shuffle<Fold<kBit, false>>(a, b) + shuffle<Fold<kBit, true>>(a, b);
  }
}

template <int kCount>
KP_INLINE void store_sum_of_each(float* to, const Floats* x) {
  if constexpr (2 * kCount == kLanes) {
    const Floats halves = sum_each<kCount>(x);
    const Floats sums = halves + shuffle<Across<kCount>>(halves, halves);
    std::memcpy(to, &sums, kCount * sizeof(float));
  } else {
    static_assert(kCount % kLanes == 0);
    for (int i = 0; i < kCount; i += kLanes) store_vector(to + i, sum_each(x + i));
  }
}

// q and sums are [block][row], each block in the order that T loads in. Scores and weights are
// [key][row]. Each loop prefetches `ahead` a line at a time: in bursts, prefetches stall.
template <typename T, int kRows>
struct NarrowLoops {
  static KP_INLINE void score(float* scores, const float* q, int size, Step keys, Step ahead) {
    constexpr int kSums = std::min(kStep * kRows, kPaddedKeys), kKeys = kSums / kRows;
    for (int first = 0; first < kStep; first += kKeys, scores += kSums) {
      Floats sums[kSums] = {};
      const auto fetch = [&](int64_t column) {
        for (int key = first; key < first + kKeys; ++key) prefetch<kL2>(ahead.at<T>(key, column));
      };
      for_blocks<T>(size, fetch, [&](int64_t column, auto span) __attribute__((always_inline)) {
#pragma GCC unroll 8
        for (int key = 0; key < kKeys; key += 2) {
          add_products(sums + key * kRows, q + column * kRows,
                       load(keys.at<T>(first + key, column), span),
                       load(keys.at<T>(first + key + 1, column), span));
        }
      });
      store_sum_of_each<kSums>(scores, sums);
    }
  }

  static KP_INLINE void weigh(float* sums, const float* weights, int size, Step values, Step ahead,
                              int count) {
    constexpr int kBlocks = 4 / kRows;
    int64_t column = 0;
    if (count == kStep) {
      // A copy that no store can change, so that it stays in registers.
      const char* rows[kStep];
      for (int key = 0; key < kStep; ++key) rows[key] = values.rows[key];
      const Step held{rows, values.offset};
      for (; column + kBlocks * kBlock <= size; column += kBlocks * kBlock) {
        add_values<kBlocks>(sums + column * kRows, weights, held, ahead, column);
      }
      for (; kBlocks > 1 && column + kBlock <= size; column += kBlock) {
        add_values<1>(sums + column * kRows, weights, held, ahead, column);
      }
    }
    if (column < size) add_rest(sums, weights, size, values, count, column);
  }

 private:
  // One block of two keys.
  static KP_INLINE void add_products(Floats* sums, const float* q, Block first, Block second) {
#pragma GCC unroll 8
    for (int i = 0; i < 2 * kRows; ++i) {
      const int row = i % kRows, half = i / kRows;
      const Floats x = in_register(load_vector<Floats>(q + row * kBlock + half * kLanes));
      sums[row] = fma(half ? first.b : first.a, x, sums[row]);
      sums[kRows + row] = fma(half ? second.b : second.a, x, sums[kRows + row]);
    }
  }

  // kBlocks blocks of every key.
  template <int kBlocks>
  static KP_INLINE void add_values(float* sums, const float* weights, Step values, Step ahead,
                                   int64_t column) {
    // Where that is less than a cache line, the keys take turns to be prefetched.
    constexpr int kBytes = kBlocks * kBlock * sizeof(T), kTurns = kBytes < 64 ? 64 / kBytes : 1;
    const int turn = static_cast<uint64_t>(column) / (kBlocks * kBlock) % kTurns;
    Block totals[kBlocks * kRows];
    for (int i = 0; i < kBlocks * kRows; ++i)
      totals[i] = map(in_register<Floats>, load(sums + i * kBlock));
#pragma GCC unroll 8
    for (int key = 0; key < kStep; ++key) {
      for (int line = 0; line < kBytes && key % kTurns == 0; line += 64) {
        prefetch<kL2>(ahead.at<T>(key + turn, column), line);
      }
      for (int block = 0; block < kBlocks; ++block) {
        const Block v = load(values.at<T>(key, column + block * kBlock));
        for (int row = 0; row < kRows; ++row) {
          Block& total = totals[block * kRows + row];
          total = fma(v, splat(weights[key * kRows + row]), total);
        }
      }
    }
    for (int i = 0; i < kBlocks * kRows; ++i) store(sums + i * kBlock, totals[i]);
  }

  // The columns from `first` on, of a step that may lack keys.
  [[gnu::noinline]] static void add_rest(float* sums, const float* weights, int size, Step values,
                                         int count, int64_t first) {
    for_blocks(size - first, [&](int64_t i, auto span) {
#pragma GCC unroll 1
      for (int key = 0; key < count; ++key) {
        const Block v = load(values.at<T>(key, first + i), span);
        for (int row = 0; row < kRows; ++row) {
          float* total = sums + (first + i) * kRows + row * kBlock;
          store(total, fma(v, splat(weights[key * kRows + row]), load(total)));
        }
      }
    });
  }
};

}  // namespace kp::cpu::KP_ISA
