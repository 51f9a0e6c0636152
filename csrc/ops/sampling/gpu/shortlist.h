// Top-k keeps few of a row's tokens. The pass that finds the row's top notes each span's peak,
// which tells where those few can be. The other passes then run over a copy of them alone.
#pragma once

#include <cfloat>

#include "gpu/any_row.h"
#include "gpu/sweep.h"
#include "gpu/team.h"

namespace kp::gpu {

constexpr int kSpan = 128, kSpanLanes = kSpan / 8;

// For a block of kThreads. All of them must make each call.
template <int kThreads>
struct Shortlist {
  static constexpr int kMost = 4 * kThreads;

  int columns[kMost];  // in order

  // Copies to `list` some of `row`, with its k best and all their equals. Returns how many, or 0 if
  // they are too many. `peaks` and `list` have the row's type.
  KP_DEVICE int gather(AnyRow list, AnyRow row, int width, AnyRow peaks, int k) {
    if (k > kThreads) return 0;
    const int spans = divide_up(width, kSpan), own = threadIdx.x;
    if (own == 0) span_count_ = count_ = 0;
    const float floor = fmaxf(floor_of_best(peaks, spans, k), -FLT_MAX);
    for (int span = own; span < spans; span += kThreads) {
      if (!(read_element(peaks + span) >= floor)) continue;
      if (const int at = atomicAdd(&span_count_, 1); at < kMost) spans_[at] = span;
    }
    __syncthreads();
    const int span_count = span_count_;
    for (int i = own / kSpanLanes; i < span_count && span_count <= kMost;
         i += kThreads / kSpanLanes) {
      const int first = spans_[i] * kSpan + own % kSpanLanes * 8;
      const Eight x = load(row + first, width - first);
#pragma unroll
      for (int j = 0; j < 8; ++j) {
        if (first + j >= width || !(x[j] >= floor)) continue;
        if (const int at = atomicAdd(&count_, 1); at < kMost) found_[at] = {first + j, x[j]};
      }
    }
    __syncthreads();
    const int count = count_ <= kMost ? count_ : 0;
    for (int i = own; i < count; i += kThreads) {
      const Found one = found_[i];
      int place = 0;
      for (int j = 0; j < count; ++j) place += found_[j].column < one.column;
      columns[place] = one.column, write_element(list + place, one.value);
    }
    __syncthreads();
    return count;
  }

 private:
  struct Found {
    int column;
    float value;
  };

  // At least k values reach it, unless it is -inf. Likely tokens lie together, so neighbouring
  // spans go to different threads.
  KP_DEVICE float floor_of_best(AnyRow peaks, int spans, int k) {
    float best = -kInfinity;
#pragma unroll 4
    for (int span = threadIdx.x; span < spans; span += kThreads) {
      best = fmaxf(best, read_element(peaks + span));
    }
    bests_[threadIdx.x] = best;
    __syncthreads();
    int reaching = 0;
#pragma unroll 16
    for (int i = 0; i < kThreads; ++i) reaching += bests_[i] >= best;
    return block_reduce(reaching >= k ? best : -kInfinity, Max{}, -kInfinity);
  }

  alignas(16) float bests_[kThreads];
  int spans_[kMost], span_count_, count_;
  Found found_[kMost];
};

}  // namespace kp::gpu
