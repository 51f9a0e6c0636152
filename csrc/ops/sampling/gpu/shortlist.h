// Top-k keeps few of a row's tokens. The pass that finds the row's top notes each span's peak,
// which tells where those few can be. A block then holds them all, and compares each with every
// other.
#pragma once

#include <cfloat>

#include "gpu/any_row.h"
#include "gpu/sweep.h"
#include "gpu/team.h"

namespace kp::gpu {

using Mass = unsigned long long;

constexpr int kSpan = 128, kSpanLanes = kSpan / 8;

// It lies in the shared memory of a block of kThreads. All of them must make each call.
template <int kThreads>
class Shortlist {
 public:
  static constexpr int kMost = 4 * kThreads;

  // Takes some of the row, with its k best and all their equals. It fails if they are too many, or
  // none. `peaks` have the row's type.
  KP_DEVICE bool gather(AnyRow row, int width, AnyRow peaks, int k) {
    if (k > kThreads) return false;
    const int spans = divide_up(width, kSpan), own = threadIdx.x;
    const float floor = fmaxf(floor_of_best(peaks, spans, k), -FLT_MAX);
    for (int span = own; span < spans; span += kThreads) {
      if (!(read_element(peaks + span) >= floor)) continue;
      if (const int at = atomicAdd(&span_count_, 1); at < kMost) spans_[at] = span;
    }
    __syncthreads();
    const int span_count = span_count_ <= kMost ? span_count_ : 0;
#pragma unroll 1
    for (int i = own / kSpanLanes; i < span_count; i += kThreads / kSpanLanes) {
      const int first = spans_[i] * kSpan + own % kSpanLanes * 8;
      const Eight x = load(row + first, width - first);
#pragma unroll
      for (int j = 0; j < 8; ++j) {
        if (first + j >= width || !(x[j] >= floor)) continue;
        if (const int at = atomicAdd(&count_, 1); at < kMost) entries_[at] = {first + j, x[j], 0};
      }
    }
    __syncthreads();
    return count_ > 0 && count_ <= kMost;
  }

  // Takes a whole row of up to kMost. A value that is not above `floor` counts as -inf.
  KP_DEVICE void take(AnyRow row, int width, float floor) {
    __syncthreads();
    if (threadIdx.x == 0) count_ = width;
    for (int i = threadIdx.x; i < width; i += kThreads) {
      const float x = read_element(row + i);
      entries_[i] = {i, x > floor ? x : -kInfinity, 0};
    }
    __syncthreads();
  }

  // Gives each entry the mass of its value, and returns their sum.
  template <typename MassOf>
  KP_DEVICE Mass weigh(const MassOf& mass_of) {
    Mass sum = 0;
    each_own([&](Entry& entry) { sum += entry.mass = mass_of(entry.value); });
    return block_reduce(sum, Sum{}, Mass{});
  }

  // The least value whose betters weigh less than the goal.
  KP_DEVICE float least_within(Mass goal) {
    float negated = -kInfinity;
    each_own([&](const Entry own) {
      const Mass above = mass_where([&](const Entry& other) { return other.value > own.value; });
      if (above < goal) negated = fmaxf(negated, -own.value);
    });
    return -block_reduce(negated, Max{}, -kInfinity);
  }

  // Writes the column at which the masses along the row first exceed `draw`.
  KP_DEVICE void write_column_at(Mass draw, int64_t& id) {
    each_own([&](const Entry own) {
      const Mass before = mass_where([&](const Entry& other) { return other.column < own.column; });
      if (before <= draw && draw - before < own.mass) id = own.column;
    });
  }

 private:
  struct alignas(16) Entry {
    int column;
    float value;
    Mass mass;
  };

  template <typename Visit>
  KP_DEVICE void each_own(const Visit& visit) {
#pragma unroll 1
    for (int i = threadIdx.x; i < count_; i += kThreads) visit(entries_[i]);
  }

  template <typename Test>
  KP_DEVICE Mass mass_where(const Test& test) const {
    Mass sum = 0;
#pragma unroll 8
    for (int i = 0; i < count_; ++i) {
      const Entry entry = entries_[i];
      sum += test(entry) ? entry.mass : 0;
    }
    return sum;
  }

  // At least k values reach it, unless it is -inf. Likely tokens lie together, so neighbouring
  // spans go to different threads.
  KP_DEVICE float floor_of_best(AnyRow peaks, int spans, int k) {
    float best = -kInfinity;
#pragma unroll 8
    for (int span = threadIdx.x; span < spans; span += kThreads) {
      best = fmaxf(best, read_element(peaks + span));
    }
    bests_[threadIdx.x] = best;
    __syncthreads();
    if (threadIdx.x == 0) span_count_ = count_ = 0;
    int reaching = 0;
#pragma unroll 32
    for (int i = 0; i < kThreads; ++i) reaching += bests_[i] >= best;
    return block_reduce(reaching >= k ? best : -kInfinity, Max{}, -kInfinity);
  }

  Entry entries_[kMost];
  float bests_[kThreads];
  int spans_[kMost], span_count_, count_;
};

}  // namespace kp::gpu
