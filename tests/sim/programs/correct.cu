// Correct kernels that a naive checker would flag, or a naive interpreter get wrong.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>

#define KERNEL extern "C" __global__ void

KERNEL equal_writes(int* out) {
  __shared__ int flag;
  flag = 7;
  __syncthreads();
  out[0] = flag;
}

KERNEL undefined_then_discarded(int* out, const int* in, int valid) {
  __shared__ volatile int tile[32];
  if (threadIdx.x < valid) tile[threadIdx.x] = in[threadIdx.x];
  int sum = tile[threadIdx.x];
  for (int step = 1; step < 32; step *= 2) {
    const int more = sum + __shfl_down_sync(~0u, sum, step);
    sum = threadIdx.x + step < valid ? more : sum;
  }
  if (threadIdx.x == 0) *out = sum;
}

KERNEL early_return(int* out, int count) {
  __shared__ int tile[128];
  if (threadIdx.x >= count) return;
  tile[threadIdx.x] = threadIdx.x;
  __syncthreads();
  out[threadIdx.x] = tile[count - 1 - threadIdx.x];
}

KERNEL interleaved_bytes(unsigned char* out) {
  out[threadIdx.x * gridDim.x + blockIdx.x] = blockIdx.x;
}

KERNEL last_block_sums(int* partial, unsigned* done) {
  partial[blockIdx.x] = blockIdx.x;
  __threadfence();
  if (atomicAdd(done, 1) != gridDim.x - 1) return;
  __threadfence();
  int sum = 0;
  for (int block = 0; block < gridDim.x; ++block) sum += partial[block];
  partial[0] = sum;
}

// Every lane takes the lock in turn, which needs lanes that make progress on their own.
KERNEL spin_lock(int* total, int* lock) {
  while (atomicCAS(lock, 0, 1) != 0) continue;
  __threadfence();
  *total += 1;
  __threadfence();
  atomicExch(lock, 0);
}

KERNEL producer_and_consumer(int* out) {
  __shared__ int tile[32];
  if (threadIdx.x >= 32) {
    tile[threadIdx.x - 32] = threadIdx.x;
    asm volatile("bar.arrive 1, 64;" ::: "memory");
  } else {
    asm volatile("bar.sync 1, 64;" ::: "memory");
    out[threadIdx.x] = tile[threadIdx.x];
  }
}

KERNEL reconverges(int* steps, unsigned* together) {
  int count = 0;
  for (int n = threadIdx.x + 1; n != 1; ++count) n = n % 2 ? 3 * n + 1 : n / 2;
  steps[threadIdx.x] = count;
  together[threadIdx.x] = __activemask();
}

KERNEL collectives(int (*out)[64], const int* in) {
  namespace cg = cooperative_groups;
  const int t = threadIdx.x, value = in[t];
  out[0][t] = __ballot_sync(~0u, value & 1);
  out[1][t] = __match_any_sync(~0u, value & 3);
  out[2][t] = __reduce_min_sync(~0u, value);
  out[3][t] = __shfl_up_sync(~0u, value, 3, 8);
  out[4][t] = __shfl_sync(~0u, value, 5, 16);
  out[5][t] = __syncthreads_count(value > 0);
  out[6][t] = cg::reduce(cg::tiled_partition<4>(cg::this_thread_block()), value, cg::plus<int>());
  out[7][t] = __all_sync(~0u, value > -90) + 2 * __any_sync(~0u, value > 95);
}

struct Pair {
  short low;
  double high;
};
__device__ __noinline__ Pair twice(Pair pair) { return {short(2 * pair.low), 2 * pair.high}; }
__device__ __noinline__ Pair swapped(Pair pair) { return {short(pair.high), double(pair.low)}; }
__device__ __noinline__ Pair both(Pair pair) { return twice(swapped(pair)); }
__device__ Pair (*const functions[])(Pair) = { twice, swapped, both };
__constant__ double factors[] = {1, 10, 100};

KERNEL calls(double* out) {
  const Pair pair = functions[threadIdx.x % 3]({short(threadIdx.x), 1000});
  out[threadIdx.x] = (pair.low - pair.high) * factors[threadIdx.x % 3];
}

// Each call hands the next a pointer into its own frame.
__device__ __noinline__ void fibonacci(int n, int* result) {
  int parts[2] = {n, 0};
  for (int i = 0; n > 1 && i < 2; ++i) fibonacci(n - 1 - i, parts + i);
  *result = parts[0] + parts[1];
}

KERNEL recursion(int* out) { fibonacci(threadIdx.x % 11, out + blockIdx.x * 40 + threadIdx.x); }

KERNEL volatile_flag(int* out) {
  __shared__ volatile int flag;
  if (threadIdx.x == 0) flag = 0;
  __syncthreads();
  if (threadIdx.x == blockDim.x - 1) flag = 9;
  while (flag == 0) continue;
  out[threadIdx.x] = flag;
}

KERNEL generic_pointers(int* out, int* global) {
  __shared__ int shared[32];
  int local[2];
  int* const places[] = {global + threadIdx.x, shared + threadIdx.x, local + threadIdx.x % 2};
  volatile int* place = places[threadIdx.x % 3];
  *place = threadIdx.x;
  out[threadIdx.x] = *place + 100 * __isShared((int*)place) + 200 * __isLocal((int*)place);
}

KERNEL atomics(int* whole, unsigned long long* wide, float* real, const int* in) {
  const int value = in[blockIdx.x * blockDim.x + threadIdx.x];
  atomicAdd(whole, value);
  atomicMin(whole + 1, value);
  atomicMax(whole + 2, value);
  atomicXor(whole + 3, value);
  atomicInc((unsigned*)whole + 4, 99);
  atomicAdd(wide, (unsigned long long)abs(value) << 30);
  atomicAdd(real, float(value));
}

KERNEL math_library(float (*single)[256], double (*twice)[256], const float* in) {
  const int t = threadIdx.x;
  const float x = in[t];
  const double y = x;
  single[0][t] = expf(x), twice[0][t] = exp(y);
  single[1][t] = erff(x), twice[1][t] = erf(y);
  single[2][t] = tanhf(x), twice[2][t] = tanh(y);
  single[3][t] = logf(fabsf(x)), twice[3][t] = log(fabs(y));
  single[4][t] = sinf(x * 0x1p40f), twice[4][t] = sin(y * 0x1p40);
  single[5][t] = powf(fabsf(x), 2.5f), twice[5][t] = pow(fabs(y), 2.5);
  single[6][t] = rsqrtf(fabsf(x)), twice[6][t] = rsqrt(fabs(y));
}
