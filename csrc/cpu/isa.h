// The instruction sets that the kernels are compiled for, and the choice among them.
#pragma once

// Oldest first. avx2x16 is the 16-lane code compiled for AVX2, which only test builds hold.
// amxtwin is amx with plain C++ for its tile instructions, which runs wherever AVX2 does.
#define KP_FOR_EACH_ISA(X, ...) \
  X(baseline, __VA_ARGS__)      \
  X(neon, __VA_ARGS__)          \
  X(neonbf16, __VA_ARGS__)      \
  X(avx2, __VA_ARGS__)          \
  X(avx2x16, __VA_ARGS__)       \
  X(amxtwin, __VA_ARGS__)       \
  X(avx512, __VA_ARGS__)        \
  X(avx512bf16, __VA_ARGS__)    \
  X(amx, __VA_ARGS__)

namespace kp::cpu {

// The position in that list of KERNELPROOF_CPU_ISA, or else of the best set for this host.
int active_isa();

// Whether to prefetch as suits Zen 5, or as suits older cores. No result depends on it.
bool is_like_zen5();

}  // namespace kp::cpu
