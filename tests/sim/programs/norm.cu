// A user's fp32 rms_norm: a kernel, and a library call that launches it and looks at no error.
#include <cstddef>

enum Mistake { kNone, kRace, kTrap };

extern "C" __global__ void normalise(float* out, const float* x, const float* weight, int width,
                                     float eps, int mistake) {
  __shared__ float sums[32];
  out += blockIdx.x * width, x += blockIdx.x * width;
  float sum = 0;
  for (int i = threadIdx.x; i < width; i += 32) sum += x[i] * x[i];
  sums[threadIdx.x] = sum;
  if (mistake != kRace) __syncthreads();
  if (mistake == kTrap) __trap();
  sum = 0;
  for (float part : sums) sum += part;
  for (int i = threadIdx.x; i < width; i += 32) {
    out[i] = x[i] / sqrtf(sum / width + eps) * weight[i];
  }
}

extern "C" void run(float* out, const float* x, const float* weight, int rows, int width, float eps,
                    int mistake) {
  const size_t count = size_t(rows) * width;
  float* all;
  cudaMalloc(&all, (2 * count + width) * sizeof(float));
  cudaMemcpy(all + count, x, count * sizeof(float), cudaMemcpyDefault);
  cudaMemcpy(all + 2 * count, weight, width * sizeof(float), cudaMemcpyDefault);
  normalise<<<rows, 32>>>(all, all + count, all + 2 * count, width, eps, mistake);
  cudaMemcpy(out, all, count * sizeof(float), cudaMemcpyDefault);
  cudaFree(all);
}
