// One MFMA of each kind, on registers that the host has laid out.
#include <hip/hip_runtime.h>

template <class T, int count>
using Vector = T __attribute__((ext_vector_type(count)));

#define MFMA(name, builtin, Factors, results)                                                      \
  extern "C" __global__ void name(const Factors* a, const Factors* b, Vector<float, results>* c) { \
    const int at = blockIdx.x * 64 + threadIdx.x;                                                  \
    c[at] = __builtin_amdgcn_mfma_##builtin(a[at], b[at], c[at], 0, 0, 0);                         \
  }

using Halves = Vector<_Float16, 4>;
using Shorts = Vector<short, 4>;
using Floats = Vector<float, 2>;

MFMA(f32_16x16x16_f16, f32_16x16x16f16, Halves, 4)
MFMA(f32_32x32x8_f16, f32_32x32x8f16, Halves, 16)
MFMA(f32_16x16x16_bf16, f32_16x16x16bf16_1k, Shorts, 4)
MFMA(f32_16x16x8_xf32, f32_16x16x8_xf32, Floats, 4)
MFMA(f32_16x16x32_fp8_bf8, f32_16x16x32_fp8_bf8, long, 4)
MFMA(f32_32x32x16_bf8_bf8, f32_32x32x16_bf8_bf8, long, 16)
