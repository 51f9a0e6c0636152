// The narrow kernel's inner loops. Columns lie along the lanes, and K and V are used where they
// are, in their own type. The rows of a band, 1, 2 or 4 of them, share each load.
#pragma once

#include "ops/attention/cpu/narrow_walk.h"
#include "ops/attention/cpu/softmax.h"

namespace kp::cpu::KP_ISA {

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

template <int kCount, typename Finish>
KP_INLINE void store_sum_of_each(float* to, const Floats* x, const Finish& finish) {
  if constexpr (kCount < kLanes) {
    static_assert(4 * kCount >= kLanes);
    Floats sums = sum_each<kCount>(x);
    if constexpr (4 * kCount == kLanes) sums += shuffle<Across<2 * kCount>>(sums, sums);
    sums = finish(sums + shuffle<Across<kCount>>(sums, sums));
    std::memcpy(to, &sums, kCount * sizeof(float));
  } else {
    static_assert(kCount % kLanes == 0);
    for (int i = 0; i < kCount; i += kLanes) store_vector(to + i, finish(sum_each(x + i)));
  }
}

// With fewer rows, memory is the bound either way.
template <typename T, int kRows = 4>
constexpr bool kMultipliesPairs = kHasDotPairs && std::is_same_v<T, Bf16> && kRows == 4;

// q and sums are [block][row], each block in the order that T loads in. Scores and weights are
// [key][row]. Each loop prefetches `ahead` a line at a time: in bursts, prefetches stall.
template <typename T, int kRows, Cache kCache>
struct NarrowLoops {
  static constexpr int kStep = keys_per_step(kRows, kCache);

  static KP_INLINE void score(float* scores, const float* q, int size, Step keys, Step ahead) {
    score_by(
        scores, q, size, keys, ahead, [](Floats sums) { return sums; },
        [](Floats* sums, const float* q, const T* first, const T* second, auto span)
            KP_INLINE_LAMBDA { add_products(sums, q, load(first, span), load(second, span)); });
  }

  // The same where each block of q starts with its elements as bf16, for dot_pairs.
  static KP_INLINE void score_pairs(float* scores, const float* q, float scale, int size, Step keys,
                                    Step ahead) {
    score_by(
        scores, q, size, keys, ahead, [scale](Floats sums) { return sums * scale; },
        [](Floats* sums, const float* q, const T* first, const T* second, auto span)
            KP_INLINE_LAMBDA {
              add_pairs(sums, q, load_pairs(first, span), load_pairs(second, span));
            });
  }

  static KP_INLINE void weigh(float* sums, const float* weights, int size, Step values, Step ahead,
                              int count) {
    constexpr int kBlocks = kCache == kL1 ? 1 : 4 / kRows;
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
  // add(sums, q, first, second, span) takes one block of two keys.
  template <typename Finish, typename Add>
  static KP_INLINE void score_by(float* scores, const float* q, int size, Step keys, Step ahead,
                                 const Finish& finish, const Add& add) {
    constexpr int kSums = std::min(kStep * kRows, kPaddedKeys), kKeys = kSums / kRows;
    for (int first = 0; first < kStep; first += kKeys, scores += kSums) {
      Floats sums[kSums] = {};
      const auto fetch = [&](int64_t column) {
        for (int key = first; key < first + kKeys; ++key)
          prefetch<kCache>(ahead.at<T>(key, column));
      };
      for_blocks<T>(size, fetch, [&](int64_t column, auto span) KP_INLINE_LAMBDA {
#pragma GCC unroll 8
        for (int key = 0; key < kKeys; key += 2) {
          add(sums + key * kRows, q + column * kRows, keys.at<T>(first + key, column),
              keys.at<T>(first + key + 1, column), span);
        }
      });
      store_sum_of_each<kSums>(scores, sums, finish);
    }
  }

  static KP_INLINE void add_products(Floats* sums, const float* q, Block first, Block second) {
#pragma GCC unroll 8
    for (int i = 0; i < 2 * kRows; ++i) {
      const int row = i % kRows, half = i / kRows;
      const Floats x = in_register(load_vector<Floats>(q + row * kBlock + half * kLanes));
      sums[row] = fma(half ? first.b : first.a, x, sums[row]);
      sums[kRows + row] = fma(half ? second.b : second.a, x, sums[kRows + row]);
    }
  }

  static KP_INLINE void add_pairs(Floats* sums, const float* q, Words first, Words second) {
#pragma GCC unroll 4
    for (int row = 0; row < kRows; ++row) {
      const Words x = in_register(load_vector<Words>(q + row * kBlock));
      sums[row] = dot_pairs(first, x, sums[row]);
      sums[kRows + row] = dot_pairs(second, x, sums[kRows + row]);
    }
  }

  // kBlocks blocks of every key.
  template <int kBlocks>
  static KP_INLINE void add_values(float* sums, const float* weights, Step values, Step ahead,
                                   int64_t column) {
    Block totals[kBlocks * kRows];
#pragma GCC unroll 8
    for (int i = 0; i < kBlocks * kRows; ++i) totals[i] = load(sums + i * kBlock);

    // Where the blocks are less than a cache line, the keys take turns to be prefetched.
    constexpr int kBytes = kBlocks * kBlock * sizeof(T), kTurns = kBytes < 64 ? 64 / kBytes : 1;
    const int turn = static_cast<uint64_t>(column) / (kBlocks * kBlock) % kTurns;
#pragma GCC unroll 8
    for (int key = 0; key < kStep; ++key) {
      for (int line = 0; line < kBytes && key % kTurns == 0; line += 64) {
        prefetch<kCache>(ahead.at<T>(key + turn, column), line);
      }
#pragma GCC unroll 4
      for (int block = 0; block < kBlocks; ++block) {
        const Block v = load(values.at<T>(key, column + block * kBlock));
#pragma GCC unroll 4
        for (int row = 0; row < kRows; ++row) {
          Block& total = totals[block * kRows + row];
          total = fma(v, splat(weights[key * kRows + row]), total);
        }
      }
    }
#pragma GCC unroll 8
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
