// Programs as users write them, on NVIDIA's headers: `libraries NAME` checks its own results.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda/pipeline>

#include "expect.h"

namespace cg = cooperative_groups;

// out[i] = i for a fresh array that both sides can reach.
template <class T = int>
T* counting(int count) {
  T* array;
  OK(cudaMallocManaged(&array, count * sizeof(T)));
  for (int i = 0; i < count; ++i) array[i] = T(i);
  return array;
}

__global__ void rotate(int* values, int rounds) {
  const cg::grid_group grid = cg::this_grid();
  for (int round = 0; round < rounds; ++round) {
    const int next = values[(grid.thread_rank() + 100) % grid.size()];
    grid.sync();
    values[(grid.thread_rank() + grid.size() - 64) % grid.size()] = next;
    grid.sync();
  }
}

SCENARIO(grid_sync) {
  int *values = counting(150 * 64), rounds = 3;
  void* arguments[] = {&values, &rounds};
  EXPECT(cudaLaunchCooperativeKernel((void*)rotate, 132 * 32 + 1, 64, arguments) ==
         cudaErrorCooperativeLaunchTooLarge);
  OK(cudaLaunchCooperativeKernel((void*)rotate, 150, 64, arguments));
  OK(cudaDeviceSynchronize());
  for (int i = 0; i < 150 * 64; ++i) EXPECT(values[i] == (i + 3 * 164) % (150 * 64));
}

__global__ void group_sums(int (*out)[256]) {
  const cg::thread_block block = cg::this_thread_block();
  const int t = block.thread_rank();
  out[0][t] = cg::reduce(cg::tiled_partition<64>(block), t, cg::plus<int>());
  out[0][t] += cg::reduce(cg::tiled_partition<128>(block), 1, cg::plus<int>()) - 128;
  out[1][t] = cg::inclusive_scan(cg::tiled_partition<16>(block), t);
  out[2][t] = cg::reduce(cg::labeled_partition(cg::tiled_partition<32>(block), t % 3), t,
                         cg::greater<int>());
  if (t % 4 == 1) out[3][t] = cg::exclusive_scan(cg::coalesced_threads(), 2);
}

SCENARIO(groups) {
  const auto out = reinterpret_cast<int (*)[256]>(counting(4 * 256));
  group_sums<<<1, 256>>>(out);
  OK(cudaDeviceSynchronize());
  for (int t = 0; t < 256; ++t) {
    EXPECT(out[0][t] == t / 64 * 64 * 64 + 63 * 32);
    EXPECT(out[1][t] == (t / 16 * 16 + t) * (t % 16 + 1) / 2);
    EXPECT(out[2][t] == t + (31 - t % 32) / 3 * 3);
    EXPECT(t % 4 != 1 || out[3][t] == t % 32 / 4 * 2);
  }
}

// Each of these sums `in[tile * 128 + 127 - t]` over eight tiles.
__global__ void copy_by_group(int* out, const int* in) {
  __shared__ __align__(16) int tile[128];
  const cg::thread_block block = cg::this_thread_block();
  int sum = 0;
  for (int i = 0; i < 8; ++i) {
    cg::memcpy_async(block, tile, in + i * 128, sizeof tile);
    cg::wait(block);
    sum += tile[127 - threadIdx.x];
    block.sync();
  }
  out[blockIdx.x * 128 + threadIdx.x] = sum;
}

#pragma nv_diag_suppress static_var_with_dynamic_init

__global__ void copy_by_barrier(int* out, const int* in) {
  __shared__ __align__(16) int tile[128];
  __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
  const cg::thread_block block = cg::this_thread_block();
  if (threadIdx.x == 0) init(&barrier, 128);
  block.sync();
  int sum = 0;
  for (int i = 0; i < 8; ++i) {
    cuda::memcpy_async(block, tile, in + i * 128, cuda::aligned_size_t<16>(sizeof tile), barrier);
    barrier.arrive_and_wait();
    sum += tile[127 - threadIdx.x];
    barrier.arrive_and_wait();
  }
  out[blockIdx.x * 128 + threadIdx.x] = sum;
}

__global__ void copy_by_pipeline(int* out, const int* in) {
  __shared__ int tiles[2][128];
  __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
  const cg::thread_block block = cg::this_thread_block();
  auto pipeline = cuda::make_pipeline(block, &state);
  int sum = 0;
  for (int used = 0, fetched = 0; used < 8; ++used) {
    for (; fetched < min(used + 2, 8); ++fetched) {
      pipeline.producer_acquire();
      cuda::memcpy_async(block, tiles[fetched % 2], in + fetched * 128, sizeof tiles[0], pipeline);
      pipeline.producer_commit();
    }
    pipeline.consumer_wait();
    sum += tiles[used % 2][127 - threadIdx.x];
    pipeline.consumer_release();
  }
  out[blockIdx.x * 128 + threadIdx.x] = sum;
}

SCENARIO(asynchronous_copies) {
  for (const auto kernel : {copy_by_group, copy_by_barrier, copy_by_pipeline}) {
    int* out = counting(3 * 128);
    kernel<<<3, 128>>>(out, counting(8 * 128));
    OK(cudaDeviceSynchronize());
    for (int i = 0; i < 3 * 128; ++i) EXPECT(out[i] == 28 * 128 + 8 * (127 - i % 128));
  }
}

// Each block waits for the one before it.
__global__ void chain(int* sums, int* ready) {
  using Flag = cuda::atomic_ref<int, cuda::thread_scope_device>;
  while (Flag(*ready).load(cuda::memory_order_acquire) != blockIdx.x) __nanosleep(20);
  sums[0] += blockIdx.x;
  Flag(*ready).store(blockIdx.x + 1, cuda::memory_order_release);
}

SCENARIO(atomic_references) {
  int* sums = counting(1);
  chain<<<300, 1>>>(sums, counting(1));
  OK(cudaDeviceSynchronize());
  EXPECT(*sums == 299 * 150);
}

// NVIDIA's headers have a second implementation of these for the host.
template <class Pair>
__host__ __device__ void on_pair(float* out, Pair a, Pair b) {
  const Pair results[] = {
      a + b,       a - b,        a * b,         __hmax2(a, b),       __hmin2_nan(a, b),
      __habs2(-a), __hgt2(a, b), __hneu2(a, b), __lowhigh2highlow(a)};
  for (const Pair pair : results) *out++ = pair.x, *out++ = pair.y;
}

__host__ __device__ void small_floats(float* out, int i) {
  const float x = (i - 500) * 0.3719f, y = (i * 37 % 101 - 50) * 0.0113f;
  on_pair(out, __floats2half2_rn(x, y), __floats2half2_rn(y, x * y));
  on_pair(out + 18, __floats2bfloat162_rn(x, y), __floats2bfloat162_rn(y, x * y));
  out[36] = __float2half_rz(x), out[37] = __float2half_rd(y), out[38] = __float2bfloat16_ru(x);
  out[39] = __float2bfloat16_rz(y), out[40] = __half2int_rz(x), out[41] = __int2half_rn(i * 61);
  out[42] = float(__nv_fp8_e4m3(x)), out[43] = float(__nv_fp8_e5m2(y));
  out[44] = __double2half(x * 1.0001), out[45] = __int2bfloat16_rn(i * 77777);
}

__global__ void all_small_floats(float* out) { small_floats(out + threadIdx.x * 46, threadIdx.x); }

SCENARIO(half_precision) {
  float *out = counting<float>(1000 * 46), expected[46];
  all_small_floats<<<1, 1000>>>(out);
  OK(cudaDeviceSynchronize());
  for (int i = 0; i < 1000; ++i) {
    small_floats(expected, i);
    for (int j = 0; j < 46; ++j) EXPECT(out[i * 46 + j] == expected[j]);
  }
}

__global__ void print() {
  printf("%d %5.2f %s %c %llu %#x %%|%-4hd|\n", threadIdx.x - 1, 1.5f * threadIdx.x, "text",
         'a' + threadIdx.x, 1ull << 40, 255, short(-2));
}

SCENARIO(printing) {
  print<<<1, 2>>>();
  OK(cudaDeviceSynchronize());
}

__managed__ int total = 5;
__constant__ int weights[4];
__device__ int last;

__global__ void weigh() {
  atomicAdd(&total, weights[threadIdx.x]);
  if (threadIdx.x == 3) last += weights[3];
}

SCENARIO(variables) {
  const int values[] = {1, 20, 300, 4000};
  OK(cudaMemcpyToSymbol(weights, values, sizeof values));
  total += 50000;
  weigh<<<1, 4>>>();
  int copy = 0;
  OK(cudaMemcpyFromSymbol(&copy, last, sizeof copy));
  EXPECT(copy == 4000 && total == 54326);
  EXPECT(cudaMemcpyToSymbol(weights, values, sizeof values, 4) == cudaErrorInvalidValue);
}

int main(int, char** argv) { scenarios.at(argv[1])(); }
