// The GEMM core as a C function, for hopper.py.
#include "gpu/cuda/gemm.h"

#include "gpu/launch.cu"

extern "C" __attribute__((visibility("default"))) bool kernelproof_gemm(
    const kp::gpu::GemmParams* p, int device, void* stream) {
  using namespace kp::gpu;
  const Launcher launch("gemm", {device, stream});
  return p->a_scales ? gemm<Float8, BFloat>(launch, *p) : gemm<BFloat, BFloat>(launch, *p);
}
