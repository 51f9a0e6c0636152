// What CoreX shares with CUDA. All of it was in CUDA 10.2.
#pragma once

#include <cuda_runtime.h>

#define KP_RUNTIME(name) cuda##name

namespace kp::gpu {

constexpr const char* kBackendName = "cuda";
constexpr Memory kMemory = Memory::cuda;
constexpr unsigned kWholeTeam = ~0u;

template <typename T>
KP_DEVICE T shuffle(T x, int lane) {
  return __shfl_sync(kWholeTeam, x, lane, kTeam);
}

template <typename T>
KP_DEVICE T shuffle_xor(T x, int mask) {
  return __shfl_xor_sync(kWholeTeam, x, mask, kTeam);
}

template <typename T>
KP_DEVICE T shuffle_up(T x, int distance) {
  return __shfl_up_sync(kWholeTeam, x, distance, kTeam);
}

}  // namespace kp::gpu
