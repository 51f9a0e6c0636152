// Hands a value from one device to another through a flag, with fences of the agent's scope if
// there is an argument, and else of the system's.
#include "expect.h"

template <bool is_narrow>
__device__ void fence() {
  is_narrow ? __threadfence() : __threadfence_system();
}

template <bool is_narrow>
__global__ void send(int* box) {
  box[1] = 7;
  fence<is_narrow>();
  atomicExch_system(box, 1);
}

__global__ void receive(int* box) {
  while (!__hip_atomic_load(box, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_SYSTEM)) continue;
  box[2] = box[1];
}

int main(int count, char**) {
  int *box, result = 0;
  OK(hipMalloc(&box, 3 * sizeof(int)));
  OK(hipMemset(box, 0, 3 * sizeof(int)));
  OK(hipDeviceSynchronize());
  (count > 1 ? send<true> : send<false>)<<<1, 1>>>(box);
  OK(hipSetDevice(1));
  OK(hipDeviceEnablePeerAccess(0, 0));
  receive<<<1, 1>>>(box);
  OK(hipMemcpy(&result, box + 2, sizeof result, hipMemcpyDefault));
  EXPECT(result == 7);
  return failures != 0;
}
