// One fault for each tool of compute-sanitizer. None of them can hang or harm a device.
#include <cuda_runtime.h>

namespace {

constexpr int kThreads = 64;

// What the launch returns is ignored: the tool may end the kernel, and its log is the verdict.
template <typename... Extra>
void launch(void (*kernel)(int*, Extra...), int threads, Extra... extra) {
  int* cells = nullptr;
  if (cudaMalloc(&cells, threads * sizeof(int)) != cudaSuccess) return;
  kernel<<<1, threads>>>(cells, extra...);
  (void)cudaDeviceSynchronize();
}

}  // namespace

extern "C" {

// It stays within the 256 bytes to which an allocation is aligned.
__global__ void kernelproof_planted_overrun(int* cells) { cells[threadIdx.x + 8] = 1; }

__global__ void kernelproof_planted_race(int* cells) {
  __shared__ int exchanged[kThreads];
  exchanged[threadIdx.x] = threadIdx.x + 1;
  cells[threadIdx.x] = exchanged[kThreads - 1 - threadIdx.x];
}

// The tool reports the first of these two from sm_70 on, and the second on older chips.
__global__ void kernelproof_planted_wrong_mask(int* cells, unsigned mask) {
  __syncwarp(mask);
  cells[threadIdx.x] = 1;
}

__global__ void kernelproof_planted_divergence(int* cells) {
  if (threadIdx.x < 16) __syncthreads();
  cells[threadIdx.x] = 1;
}

#pragma GCC visibility push(default)

void memcheck() { launch(kernelproof_planted_overrun, 1); }

void racecheck() { launch(kernelproof_planted_race, kThreads); }

void synccheck() {
  launch(kernelproof_planted_wrong_mask, 17, 0xffffu);
  launch(kernelproof_planted_divergence, 32);
}

#pragma GCC visibility pop
}
