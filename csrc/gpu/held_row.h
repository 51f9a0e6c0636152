// For an op that reduces a row and then writes it. The row waits in its threads' registers, and
// only the rest of one beyond 16,384 elements is read again.
#pragma once

#include "gpu/any_row.h"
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

// read(column, left) gives an Eight.
template <typename Read>
class HeldRow {
 public:
  KP_DEVICE HeldRow(int64_t width, const Read& read) : width_(width), read_(read) {
#pragma unroll
    for (int k = 0; k < kHeldEights; ++k) {
      const int64_t column = (threadIdx.x + k * blockDim.x) * 8;
      held_[k] = column < width ? read(column, width - column) : Eight{};
    }
  }

  // Calls visit(column, left, x) on this thread's part. Registers cannot be indexed, so they
  // rotate.
  template <typename Visit>
  KP_DEVICE void each(const Visit& visit) {
    int64_t column = threadIdx.x * 8;
#pragma unroll 1
    for (int k = 0; k < kHeldEights || column < width_; ++k, column += blockDim.x * 8) {
      const Eight x = k < kHeldEights ? rotate() : read_(column, width_ - column);
      if (column < width_) visit(column, width_ - column, x);
    }
  }

  // Combines term(x) over the row's elements, from 0.
  template <typename T, typename Combine, typename Term>
  KP_DEVICE T reduce(Combine combine, const Term& term) {
    T total = 0;
    each([&](int64_t, int64_t left, const Eight& x) {
#pragma unroll
      for (int i = 0; i < 8; ++i) total = i < left ? combine(total, term(x[i])) : total;
    });
    return blockDim.x > kTeam ? block_reduce(total, combine, T{})
                              : team_reduce(total, combine, blockDim.x);
  }

 private:
  KP_DEVICE Eight rotate() {
    const Eight first = held_[0];
#pragma unroll
    for (int k = 1; k < kHeldEights; ++k) held_[k - 1] = held_[k];
    return held_[kHeldEights - 1] = first;
  }

  const int64_t width_;
  const Read& read_;
  Eight held_[kHeldEights];
};

}  // namespace kp::gpu
