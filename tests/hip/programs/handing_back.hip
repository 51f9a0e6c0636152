// One device reads a buffer and gives it back through a flag with no fence, as an all-reduce does
// at its end. With an argument, no barrier waits for the second wave's reads.
#include "expect.h"

template <bool has_barrier>
__global__ void read_and_give_back(int* out, const int* buffer, volatile int* flags) {
  while (!flags[0]) continue;
  out[threadIdx.x] = buffer[threadIdx.x];
  if (has_barrier) __syncthreads();
  if (threadIdx.x == 0) flags[1] = 1;
}

__global__ void lend(volatile int* flags) {
  flags[0] = 1;
  while (!flags[1]) continue;
}

__global__ void refill(int* buffer) { buffer[threadIdx.x] = 7; }

int main(int count, char**) {
  int *box, result = 1;
  OK(hipMalloc(&box, 258 * sizeof(int)));
  OK(hipMemset(box, 0, 258 * sizeof(int)));
  OK(hipDeviceSynchronize());
  lend<<<1, 1>>>(box + 256);
  refill<<<1, 128>>>(box);
  OK(hipSetDevice(1));
  OK(hipDeviceEnablePeerAccess(0, 0));
  const auto reader = count > 1 ? read_and_give_back<false> : read_and_give_back<true>;
  reader<<<1, 128>>>(box + 128, box, box + 256);
  OK(hipMemcpy(&result, box + 128, sizeof result, hipMemcpyDefault));
  EXPECT(result == 0);
  return failures != 0;
}
