// The GEMM core on square matrices, as a C function, for hopper.py.
#include "gpu/cuda/gemm.h"

#include "gpu/launch.cu"

extern "C" __attribute__((visibility("default"))) bool kernelproof_gemm(
    const void* a, const void* b, void* out, int size, int groups, const int* group_ends,
    const float* a_scales, const float* b_scales, int device, void* stream) {
  using namespace kp::gpu;
  const GemmParams p{a, b, out, size, size, size, groups, group_ends, a_scales, b_scales};
  const Launcher launch("gemm", {device, stream});
  return a_scales ? gemm<Float8, BFloat>(launch, p) : gemm<BFloat, BFloat>(launch, p);
}
