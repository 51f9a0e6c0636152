// Faults that take a whole program: `faults NAME faulty` or `faults NAME corrected`.
#include <string>

#include "expect.h"

__global__ void fill(int* out) {
  out[threadIdx.x] = 1;  // fill
}

__global__ void count_down(int* out, int from) {
  for (; from != 0; from -= 2) out[threadIdx.x] += from;  // count_down
}

// The last block sets the flag, if it gets to run while the others wait.
__global__ void wait_for_last_block(volatile int* flag) {
  if (blockIdx.x == gridDim.x - 1) *flag = 1;
  while (*flag == 0) continue;  // wait_for_last_block
}

int main(int, char** argv) {
  const std::string name = argv[1];
  const bool faulty = std::string(argv[2]) == "faulty";
  int* array = device_array<int>(32);
  OK(cudaMemset(array, 0, 32 * sizeof(int)));

  if (name == "use_after_free") {
    if (faulty) OK(cudaFree(array));
    fill<<<1, 32>>>(array);
  } else if (name == "use_after_async_free") {
    if (faulty) OK(cudaFreeAsync(array, nullptr));
    fill<<<1, 32>>>(array);
    if (!faulty) OK(cudaFreeAsync(array, nullptr));
  } else if (name == "wrong_device") {
    OK(cudaDeviceSynchronize());
    OK(cudaSetDevice(1));
    if (!faulty) OK(cudaDeviceEnablePeerAccess(0, 0));
    fill<<<1, 32>>>(array);
  } else if (name == "host_pointer") {
    static int on_host[32];
    if (!faulty) OK(cudaHostRegister(on_host, sizeof on_host, 0));
    fill<<<1, 32>>>(on_host);
  } else if (name == "endless_loop") {
    count_down<<<1, 32>>>(array, faulty ? 101 : 100);
  } else {
    // The device holds 32 such blocks on each of its 132 multiprocessors.
    EXPECT(name == "endless_wait");
    wait_for_last_block<<<32 * 132 + faulty, 1>>>(array);
  }
  // There is no wait: what is pending at exit is checked too.
}
