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

#if __CUDA_ARCH__ >= 800 && !defined(KP_COREX)
KP_DEVICE int team_reduce(int x, Max, int lanes = kTeam) {
  return lanes == kTeam ? __reduce_max_sync(kWholeTeam, x) : team_reduce<int, Max>(x, {}, lanes);
}
#endif

// The sum of this lane's x and those before it.
template <typename T>
KP_DEVICE T team_running_sum(T x) {
#pragma unroll
  for (int distance = 1; distance < kTeam; distance *= 2) {
    const T earlier = shuffle_up(x, distance);
    if (static_cast<int>(threadIdx.x % kTeam) >= distance) x += earlier;
  }
  return x;
}

KP_DEVICE unsigned thread_rank() { return threadIdx.y * blockDim.x + threadIdx.x; }

// Over a block of whole teams. `identity` stands for the teams that it lacks.
template <typename T, typename Combine>
KP_DEVICE T block_reduce(T x, Combine combine, T identity) {
  __shared__ T of_team[kTeam];
  const unsigned lane = thread_rank() % kTeam;
  x = team_reduce(x, combine);
  if (lane == 0) of_team[thread_rank() / kTeam] = x;
  __syncthreads();
  x = lane < blockDim.x * blockDim.y / kTeam ? of_team[lane] : identity;
  __syncthreads();
  return team_reduce(x, combine);
}

template <typename T>
struct RunningSum {
  T before, total;  // of the earlier threads' x, and of all
};

// Over a block of whole teams along x.
template <typename T>
KP_DEVICE RunningSum<T> block_running_sum(T x) {
  __shared__ T of_team[kTeam];
  const T running = team_running_sum(x);
  if (threadIdx.x % kTeam == kTeam - 1) of_team[threadIdx.x / kTeam] = running;
  __syncthreads();
  RunningSum<T> sums{running - x, 0};
#pragma unroll 8
  for (unsigned team = 0; team < blockDim.x / kTeam; ++team) {
    if (team < threadIdx.x / kTeam) sums.before += of_team[team];
    sums.total += of_team[team];
  }
  __syncthreads();
  return sums;
}

}  // namespace kp::gpu
