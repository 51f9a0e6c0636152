// Races with the host's side in C++. The lines that a scenario's finding names end in its name.
#include <algorithm>
#include <cstring>

#include "streams.h"

int *host, *device;
cudaStream_t one, other;

__global__ void store(int* to) { *to = 1; }

template <class T>
__global__ void store_any(T* to) {
  *to = 2;
}

SCENARIO(third_store_to_a_page) {
  cudaMemcpyAsync(device, host + 100, 40, cudaMemcpyDefault, one);  // third_store_to_a_page
  volatile int* const words = host;
  words[0] = 1;
  words[99] = 2;
  words[101] = 3;  // third_store_to_a_page
  words[110] = 4;
}

SCENARIO(store_in_libc) {
  cudaMemcpyAsync(device, host, 40000, cudaMemcpyDefault, one);  // store_in_libc
  const volatile size_t bytes = 30000;
  memset(host, 7, bytes);  // store_in_libc
  cudaDeviceSynchronize();
}

SCENARIO(read_in_a_header) {
  cudaMemcpyAsync(host, device, 400, cudaMemcpyDefault, one);  // read_in_a_header
  printf("%d\n", *std::max_element(host, host + 4));           // read_in_a_header
}

SCENARIO(read_by_the_system) {
  FILE* const file = tmpfile();
  cudaMemcpyAsync(host, device, 8192, cudaMemcpyDefault, one);  // read_by_the_system
  fwrite(host, 1, 8192, file);                                  // read_by_the_system
  fclose(file);
}

SCENARIO(fill_and_copy) {
  cudaMemsetAsync(device, 3, 4, one);                                // fill_and_copy
  cudaMemcpyAsync(device + 9, device, 4, cudaMemcpyDefault, other);  // fill_and_copy
  cudaDeviceSynchronize();
}

SCENARIO(launches) {
  store<<<1, 1, 0, one>>>(device);        // launches
  store_any<<<1, 1, 0, other>>>(device);  // launches
  cudaDeviceSynchronize();
}

void refill(void*) {
  host[5] = 9;  // host_function
}

SCENARIO(host_function) {
  cudaMemcpyAsync(device, host, 40, cudaMemcpyDefault, one);  // host_function
  cudaLaunchHostFunc(other, refill, nullptr);                 // host_function
  cudaDeviceSynchronize();
}

SCENARIO(store_after_too_many) {
  cudaMemcpyAsync(device, host + 1000, 4, cudaMemcpyDefault, one);  // store_after_too_many
  volatile int* const words = host;
  for (int at = 0; at <= 1000; ++at) words[at] = 1;  // store_after_too_many
}

int main(int, char** arguments) {
  OK(cudaMallocHost(&host, 1 << 16));
  OK(cudaMemset(device = device_array<int>(1 << 14), 5, 1 << 16));
  OK(cudaDeviceSynchronize());
  one = new_stream(), other = new_stream();
  scenarios.at(arguments[1])();
}
