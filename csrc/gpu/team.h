// Reductions over the lanes of a team, and over a block. All of its threads must make the call.
#pragma once

#include "gpu/platform.h"

namespace kp::gpu {

struct Sum {
  template <typename T>
  KP_DEVICE T operator()(T a, T b) const {
    return a + b;
  }
};

struct Max {
  KP_DEVICE float operator()(float a, float b) const { return fmaxf(a, b); }
  KP_DEVICE int operator()(int a, int b) const { return a > b ? a : b; }
};

// Over each `lanes` neighbours, a power of two. Every one of them gets the same bits.
template <typename T, typename Combine>
KP_DEVICE T team_reduce(T x, Combine combine, int lanes = kTeam) {
#pragma unroll
  for (int mask = 1; mask < kTeam; mask *= 2) {
    if (mask < lanes) x = combine(x, shuffle_xor(x, mask));
  }
  return x;
}

// The sum of this lane's x and those before it.
KP_DEVICE int team_running_sum(int x) {
#pragma unroll
  for (int distance = 1; distance < kTeam; distance *= 2) {
    const int earlier = shuffle_up(x, distance);
    if (static_cast<int>(threadIdx.x % kTeam) >= distance) x += earlier;
  }
  return x;
}

// Over a block of whole teams along x. `identity` stands for the teams that it lacks.
template <typename T, typename Combine>
KP_DEVICE T block_reduce(T x, Combine combine, T identity) {
  __shared__ T of_team[kTeam];
  const unsigned lane = threadIdx.x % kTeam;
  x = team_reduce(x, combine);
  if (lane == 0) of_team[threadIdx.x / kTeam] = x;
  __syncthreads();
  x = lane < blockDim.x / kTeam ? of_team[lane] : identity;
  __syncthreads();
  return team_reduce(x, combine);
}

}  // namespace kp::gpu
