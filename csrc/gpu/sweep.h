// Spreads a box of items over a grid. A thread takes several where the grid's limits are reached.
#pragma once

#include "core/rows.h"
#include "gpu/launch.h"

namespace kp::gpu {

template <typename T>
KP_INLINE constexpr T least(T a, T b) {
  return b < a ? b : a;
}

template <typename T>
KP_INLINE constexpr T most(T a, T b) {
  return a < b ? b : a;
}

KP_INLINE constexpr int64_t divide_up(int64_t count, int64_t step) {
  return (count + step - 1) / step;
}

// The least power of two that reaches `count`, but at most `limit`.
inline unsigned lanes_for(int64_t count, unsigned limit) {
  unsigned lanes = 1;
  while (lanes < limit && lanes < count) lanes *= 2;
  return lanes;
}

// Every platform allows this many along every axis, with blocks of any size.
inline unsigned blocks_for(int64_t count, unsigned per_block) {
  return least<int64_t>(divide_up(most<int64_t>(count, 1), per_block), 65535);
}

constexpr unsigned kSweepThreads = 256;

// Neighbouring threads take neighbouring x.
inline Geometry sweep(int64_t x, int64_t y, int64_t z = 1) {
  dim3 block;
  block.x = lanes_for(x, kSweepThreads);
  block.y = lanes_for(y, kSweepThreads / block.x);
  block.z = lanes_for(z, least(kSweepThreads / block.x / block.y, 64u));
  return {{blocks_for(x, block.x), blocks_for(y, block.y), blocks_for(z, block.z)}, block};
}

// This thread's items along one axis, for a range-based loop.
struct Share {
  int64_t item;
  unsigned step;
  int64_t count;

  KP_DEVICE Share begin() const { return *this; }
  KP_DEVICE int64_t end() const { return count; }
  KP_DEVICE bool operator!=(int64_t end) const { return item < end; }
  KP_DEVICE void operator++() { item += step; }
  KP_DEVICE int64_t operator*() const { return item; }
};

KP_DEVICE Share along_x(int64_t count) {
  return {blockIdx.x * blockDim.x + threadIdx.x, gridDim.x * blockDim.x, count};
}

KP_DEVICE Share along_y(int64_t count) {
  return {blockIdx.y * blockDim.y + threadIdx.y, gridDim.y * blockDim.y, count};
}

KP_DEVICE Share along_z(int64_t count) {
  return {blockIdx.z * blockDim.z + threadIdx.z, gridDim.z * blockDim.z, count};
}

}  // namespace kp::gpu
