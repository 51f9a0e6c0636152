// The order in which the narrow kernel reads memory.
//
// A tile's keys are cut into a few runs, and each step takes the next key of every run, for one
// head after another. Whether or not heads are interleaved, memory is then read as that many long
// streams, which hardware prefetchers serve faster than one.
#pragma once

#include <cstdlib>

#include "cpu/simd/output.h"
#include "ops/attention/cpu/task.h"

namespace kp::cpu::KP_ISA {

// Keys in a step. Eight give a loop enough accumulators to keep two multipliers busy, and more
// streams would exceed the ways of a cache. With little arithmetic, L1 fills faster from four.
constexpr int keys_per_step(int rows, Cache cache) { return cache == kL1 && rows <= 2 ? 4 : 8; }

// A tile is padded to whole steps, and to whole vectors of scores.
constexpr int kPaddedKeys = std::max(8, kLanes);

// One step's keys of one head, in K or in V.
struct Step {
  const char* const* rows;
  int64_t offset;  // of the head, in bytes

  template <typename T>
  KP_INLINE const T* at(int key, int64_t column) const {
    return reinterpret_cast<const T*>(rows[key] + (offset + column * int64_t{sizeof(T)}));
  }
};

// An odd length keeps the runs out of each other's cache sets, where strides allow it.
inline int run_length(Tile tile, int runs) {
  return tile.count < runs ? 0 : (tile.count / runs - 1) | 1;
}

// Lists a tile's rows step by step. The keys after the runs come in order, and the last repeats.
inline void list_rows(const AttentionParams& p, const Task& task, const HeadArray& array, Tile tile,
                      int runs, const char** rows) {
  const int steps = run_length(tile, runs), whole = steps * runs;
  for (int run = 0; run < runs; ++run) {
    locate(p, task, array, {tile.first + run * steps, steps}, rows + run, runs);
  }
  locate(p, task, array, {tile.first + whole, tile.count - whole}, rows + whole);
  for (int i = tile.count; i % kPaddedKeys; ++i) rows[i] = rows[i - 1];
}

// Prefetches a line of each page of the listed rows, so that their addresses are translated
// together. One at a time, each would stall the arithmetic. More than a TLB holds are of no use.
inline void open_pages(const AttentionParams& p, const HeadArray& array, const char* const* rows,
                       int padded, int runs, int heads) {
  constexpr int kMostPages = 1024;
  const auto per_page = [](int64_t stride) {
    return static_cast<int>(
        std::max<int64_t>(kPageBytes / std::max<int64_t>(std::abs(stride), 1), 1));
  };
  const int steps_per_page = per_page(array.token), heads_per_page = per_page(array.head);
  if (!p.is_paged() && steps_per_page >= 16) return;  // too few pages to matter
  for (int at = 0, pages = 0; at < padded && pages < kMostPages; at += steps_per_page * runs) {
    for (int head = 0; head < heads; head += heads_per_page, pages += runs) {
      for (int run = 0; run < runs; ++run) {  // each at another head, and so in another cache set
        prefetch<kL2>(rows[at + run], std::min(head + run, heads - 1) * array.head);
      }
    }
  }
}

// One tile of a task. `rows` lists its rows of K, its rows of V, then the next tile's of K.
struct Walk {
  const AttentionParams& p;
  const char* const* rows;
  int heads, keys, padded, coming;

  // Calls work(head, key, step, the step to prefetch) over the `padded` rows from `first` on.
  template <int kRows, Cache kCache, typename Work>
  KP_INLINE void for_steps(int first, const Work& work) const {
    constexpr int kStep = keys_per_step(kRows, kCache);
    constexpr int kStepsAhead = (kCache == kL1 ? 32 : 48) / kStep;
    const int last = 2 * padded + coming - kStep;
    const auto step = [&](int at, int head) {
      return Step{rows + at, head * (at >= padded && at < 2 * padded ? p.v.head : p.k.head)};
    };
    int ahead = first + kStepsAhead / heads * kStep, ahead_head = kStepsAhead % heads;
    for (int key = 0; key < padded; key += kStep) {
      for (int head = 0; head < heads; ++head) {
        work(head, key, step(first + key, head), step(std::min(ahead, last), ahead_head));
        if (++ahead_head == heads) ahead_head = 0, ahead += kStep;
      }
    }
  }
};

}  // namespace kp::cpu::KP_ISA
