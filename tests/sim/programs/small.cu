// A whole program with one kernel, which overruns its array if the program is given an argument.
#include <cstdio>

__global__ void square(int* out) {
  out[threadIdx.x] = threadIdx.x * threadIdx.x;  // square
}

int main(int count, char**) {
  int *out, last = 0;
  cudaMalloc(&out, 32 * sizeof(int));
  square<<<1, 31 + count>>>(out);
  cudaMemcpy(&last, out + 31, sizeof last, cudaMemcpyDeviceToHost);
  std::printf("%d\n", last);
}
