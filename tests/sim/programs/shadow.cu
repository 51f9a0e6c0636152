// Touches two arrays of as many floats as the second argument says, and prints how much the
// process's peak memory grew for each byte of them.
#include <sys/resource.h>

#include "expect.h"

size_t count;

long peak_bytes() {
  rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss << 10;
}

template <class Launch>
void measure(Launch launch) {
  const long before = peak_bytes();
  float *in = device_array<float>(count), *out = device_array<float>(count);
  OK(cudaMemset(in, 1, count * sizeof(float)));
  OK(cudaMemset(out, 1, count * sizeof(float)));
  launch(out, in);
  OK(cudaDeviceSynchronize());
  std::printf("%f\n", (peak_bytes() - before) / (2.0 * count * sizeof(float)) - 1);
}

#define EACH(at) for (size_t at = blockIdx.x * 256 + threadIdx.x; at < count; at += gridDim.x * 256)

__global__ void add(float* out, const float* in, size_t count) { EACH(at) out[at] += in[at]; }

__global__ void add_rows(float* out, const float* in, size_t count) {
  const size_t length = count / (gridDim.x * 256),
               first = (blockIdx.x * 256 + threadIdx.x) * length;
  for (size_t at = first; at < first + length; ++at) out[at] += in[at];
}

// The count is a power of two times at most 10, so this is a permutation.
__global__ void scatter(float* out, const float* in, size_t count) {
  EACH(at) out[at * 1000003 % count] = 2 * in[at];
}

// As a split product does: many blocks read each element, and then signal.
__global__ void reread(float* out, const float* in, size_t count, int* tickets) {
  float sum = 0;
  for (int pass = 0; pass < 8; ++pass) {
    EACH(at) sum += in[(at + pass * 256) % count];
    __syncthreads();
  }
  EACH(at) out[at] = sum;
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0 && atomicAdd(tickets, 1) == gridDim.x - 1) *tickets = 0;
}

SCENARIO(many_blocks) {
  measure([](float* out, float* in) { add<<<count / 1024, 256>>>(out, in, count); });
}

SCENARIO(one_block) {
  measure([](float* out, float* in) { add<<<1, 256>>>(out, in, count); });
}

SCENARIO(a_row_for_each_thread) {
  measure([](float* out, float* in) { add_rows<<<16, 256>>>(out, in, count); });
}

SCENARIO(scattered) {
  measure([](float* out, float* in) { scatter<<<count / 1024, 256>>>(out, in, count); });
}

SCENARIO(blocks_that_signal) {
  int* tickets = device_array<int>(1);
  OK(cudaMemset(tickets, 0, sizeof(int)));
  measure([=](float* out, float* in) { reread<<<count / 4096, 256>>>(out, in, count, tickets); });
}

int main(int, char** arguments) {
  count = std::atol(arguments[2]);
  scenarios.at(arguments[1])();
}
