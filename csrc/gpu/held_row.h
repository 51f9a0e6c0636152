// For an op that reduces a row and then writes it. A packed row waits in its threads' registers,
// up to 16,384 elements. Any other is read again.
#pragma once

#include "gpu/access.h"
#include "gpu/sweep.h"
#include "gpu/team.h"

namespace kp::gpu {

constexpr int kHeldEights = 4, kHoldingThreads = 512;

// A row has the threads along x: part of a team, or the whole block.
inline Geometry holding(int64_t rows, int64_t width) {
  const int64_t threads = divide_up(width, 8 * kHeldEights);
  dim3 block(least<int64_t>(divide_up(threads, kTeam) * kTeam, kHoldingThreads));
  if (threads <= kTeam) {
    block.x = lanes_for(most<int64_t>(threads, 4), kTeam);  // four lanes fill a sector with FP8
    block.y = most(lanes_for(rows, 128 / block.x), kTeam / block.x);
  }
  return {blocks_for(rows, block.y), block};
}

// Calls work(row, width). Threads past the last row get it with no width, as reductions need them.
template <typename Work>
KP_DEVICE void for_held_rows(int64_t rows, int64_t width, const Work& work) {
  for (int64_t first = blockIdx.x * blockDim.y; first < rows; first += gridDim.x * blockDim.y) {
    work(least<int64_t>(first + threadIdx.y, rows - 1), first + threadIdx.y < rows ? width : 0);
  }
}

// fetch(column, left) gives what a thread needs of eight columns, by the access A.
template <typename A, typename Fetched, typename Fetch>
class HeldRow {
  static constexpr int kHeld = A::kIsPacked ? kHeldEights : 0;

 public:
  KP_DEVICE HeldRow(int64_t width, const Fetch& fetch) : width_(width), fetch_(fetch) {
#pragma unroll
    for (int k = 0; k < kHeld; ++k) held_[k] = fetch(column_of(k), width - column_of(k));
  }

  // Calls visit(column, left, fetched) on this thread's part, where `left` may be 0 or less.
  template <typename Visit>
  KP_DEVICE void each(const Visit& visit) const {
#pragma unroll
    for (int k = 0; k < kHeld; ++k) visit(column_of(k), width_ - column_of(k), held_[k]);
#pragma unroll 1
    for (int64_t column = column_of(kHeld); column < width_; column += blockDim.x * 8) {
      visit(column, width_ - column, fetch_(column, width_ - column));
    }
  }

  // From 0, a thread makes total = add(total, x) for each x of values(fetched).
  template <typename T, typename Combine, typename Values, typename Add>
  KP_DEVICE T reduce(Combine combine, const Values& values, const Add& add) const {
    T total = 0;
    each([&](int64_t, int64_t left, const auto& fetched) {
      if (left <= 0) return;
      const Eight x = values(fetched);
#pragma unroll
      for (int i = 0; i < 8; ++i) total = A::kIsPacked || i < left ? add(total, x[i]) : total;
    });
    return blockDim.x > kTeam ? block_reduce(total, combine, T{})
                              : team_reduce(total, combine, blockDim.x);
  }

 private:
  static KP_DEVICE int column_of(int k) { return (threadIdx.x + k * blockDim.x) * 8; }

  const int64_t width_;
  const Fetch& fetch_;
  Fetched held_[kHeldEights];
};

}  // namespace kp::gpu
