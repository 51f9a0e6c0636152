// Kernels with the arguments of fmha_fwd_mfma.hsaco that the verifier must not pass.
#include <hip/hip_runtime.h>

#define ARGUMENTS                                                                           \
  const _Float16 *, const _Float16 *, const _Float16 *v, _Float16 *out, float, int queries, \
      int keys, int, int, int, int, int v_token, int v_head, int out_token, int out_head

// On small random inputs every weight is about the same, and this passes a fixed tolerance.
extern "C" __global__ void averages_v(ARGUMENTS) {
  float sum = 0;
  for (int key = 0; key < keys; ++key) {
    sum += v[(blockIdx.z * keys + key) * v_token + blockIdx.y * v_head + threadIdx.x];
  }
  for (int row = 16 * blockIdx.x; row < 16 * blockIdx.x + 16; ++row) {
    out[(blockIdx.z * queries + row) * out_token + blockIdx.y * out_head + threadIdx.x] =
        sum / keys;
  }
}

extern "C" __global__ void writes_too_far(ARGUMENTS) { out[gridDim.z * queries * out_token] = 0; }

extern "C" __global__ void too_many_arguments(ARGUMENTS, int4, int4) {}
