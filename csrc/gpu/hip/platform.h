#pragma once

#include <hip/hip_runtime.h>

// After the runtime, whose intrinsics it uses.
#include "gpu/bfloat.h"

#define KP_RUNTIME(name) hip##name

namespace kp::gpu {

constexpr const char* kBackendName = "hip";
constexpr Memory kMemory = Memory::rocm;

template <typename T, int kSize>
using Vector = T __attribute__((ext_vector_type(kSize)));

template <typename T>
KP_DEVICE T shuffle(T x, int lane) {
  return __shfl(x, lane, kTeam);
}

template <typename T>
KP_DEVICE T shuffle_xor(T x, int mask) {
  return __shfl_xor(x, mask, kTeam);
}

template <typename T>
KP_DEVICE T shuffle_up(T x, int distance) {
  return __shfl_up(x, distance, kTeam);
}

KP_DEVICE float half_to_float(uint16_t bits) { return __builtin_bit_cast(_Float16, bits); }

KP_DEVICE uint32_t to_half_pair(float low, float high) {
  return __builtin_bit_cast(
      uint32_t, __builtin_convertvector((Vector<float, 2>{low, high}), Vector<_Float16, 2>));
}

KP_DEVICE uint32_t to_bfloat_pair(float low, float high) {
#ifdef __gfx950__
  return __builtin_bit_cast(
      uint32_t, __builtin_convertvector((Vector<float, 2>{low, high}), Vector<__bf16, 2>));
#else
  return round_to_bfloat_pair(low, high);
#endif
}

KP_DEVICE float fast_exp2(float x) { return __builtin_amdgcn_exp2f(x); }
KP_DEVICE float fast_reciprocal(float x) { return __builtin_amdgcn_rcpf(x); }

}  // namespace kp::gpu
