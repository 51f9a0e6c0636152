// The narrow kernel's inner loops. Columns lie along the lanes, and K and V are used where they
// are, in their own type. The rows of a band, 1, 2 or 4 of them, share each load.
#pragma once

#include "cpu/attention/narrow_walk.h"
#include "cpu/attention/softmax.h"

namespace kp::cpu::KP_ISA {

// Steps for which the weighted sums stay in registers, since storing them takes the multipliers'
// time. With more, or on other sets, reading memory out of its order costs more than that saves.
constexpr int steps_at_once(int rows) { return rows == 4 && kLanes == 16 ? 2 : 1; }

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
  if constexpr (2 * kCount == kLanes) {
    const Floats halves = sum_each<kCount>(x);
    const Floats sums = finish(halves + shuffle<Across<kCount>>(halves, halves));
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
template <typename T, int kRows>
struct NarrowLoops {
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

  // Takes `count` keys, of up to steps_at_once(kRows) steps. Each step has one to prefetch.
  static KP_INLINE void weigh(float* sums, const float* weights, int size, Step values,
                              const Step* ahead, int count) {
    constexpr int kBlocks = kRows == 1 ? 4 : kRows == 2 || kLanes == 16 ? 2 : 1;
    const int steps = count / kStep, whole = steps * kStep;
    int64_t column = add_columns<kBlocks>(sums, weights, values, ahead, steps, 0, size);
    if (kBlocks > 1) column = add_columns<1>(sums, weights, values, ahead, steps, column, size);
    if (column < size) add_rest(sums, weights, size, values, whole, column);
    if (whole < count) {
      const Step last{values.rows + whole, values.offset};
      add_rest(sums, weights + whole * kRows, size, last, count - whole, 0);
    }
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
        for (int key = first; key < first + kKeys; ++key) prefetch<kL2>(ahead.at<T>(key, column));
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

  // Takes the columns from `first` on, kBlocks blocks at a time, and says where it stopped. It
  // prefetches one step after another all the same, as any other order upsets the hardware's own.
  template <int kBlocks>
  static KP_INLINE int64_t add_columns(float* sums, const float* weights, Step values,
                                       const Step* ahead, int steps, int64_t first, int size) {
    constexpr int kColumns = kBlocks * kBlock;
    int64_t column = first, column_ahead = first;
    for (; column + kColumns <= size; column += kColumns) {
      float* const kept = sums + column * kRows;
      Block totals[kBlocks * kRows];
#pragma GCC unroll 8
      for (int i = 0; i < kBlocks * kRows; ++i)
        totals[i] = map(in_register<Floats>, load(kept + i * kBlock));
#pragma GCC unroll 1
      for (int key = 0; key < steps * kStep; key += kStep) {
        const Step now{values.rows + key, values.offset};
        add_step<kBlocks>(totals, weights + key * kRows, now, column, *ahead, column_ahead);
        if ((column_ahead += kColumns) + kColumns > size) column_ahead = first, ++ahead;
      }
#pragma GCC unroll 8
      for (int i = 0; i < kBlocks * kRows; ++i) store(kept + i * kBlock, totals[i]);
    }
    return column;
  }

  template <int kBlocks>
  static KP_INLINE void add_step(Block* totals, const float* weights, Step values, int64_t column,
                                 Step ahead, int64_t column_ahead) {
    // Where the blocks are less than a cache line, the keys take turns to be prefetched.
    constexpr int kBytes = kBlocks * kBlock * sizeof(T), kTurns = kBytes < 64 ? 64 / kBytes : 1;
    const int turn = static_cast<uint64_t>(column_ahead) / (kBlocks * kBlock) % kTurns;
#pragma GCC unroll 8
    for (int key = 0; key < kStep; ++key) {
      for (int line = 0; line < kBytes && key % kTurns == 0; line += 64) {
        prefetch<kL2>(ahead.at<T>(key + turn, column_ahead), line);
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
