// Each kernel has a fault if `faulty` is set, and is its own corrected twin if not. The line that
// the finding must name ends in the kernel's name. All run as two blocks of 64 threads; `in` holds
// 0 to 127, and `out` has 128 elements that nothing has written.
#include <cuda_awbarrier_primitives.h>
#include <cuda_pipeline.h>

#include <cassert>

#define TWINS(name)                                                            \
  template <bool faulty>                                                       \
  __device__ __forceinline__ void name(int* out, const int* in, int t, int g); \
  extern "C" __global__ void name##_faulty(int* out, const int* in) {          \
    name<true>(out, in, threadIdx.x, blockIdx.x * 64 + threadIdx.x);           \
  }                                                                            \
  extern "C" __global__ void name##_corrected(int* out, const int* in) {       \
    name<false>(out, in, threadIdx.x, blockIdx.x * 64 + threadIdx.x);          \
  }                                                                            \
  template <bool faulty>                                                       \
  __device__ __forceinline__ void name(int* out, const int* in, int t, int g)

TWINS(read_past_end) {
  out[g] = in[faulty ? g + 1 : min(g + 1, 127)];  // read_past_end
}

TWINS(write_before_start) {
  out[g - faulty] = g;  // write_before_start
}

TWINS(shared_past_end) {
  __shared__ int tile[64];
  tile[t + faulty] = g;  // shared_past_end
  __syncthreads();
  out[g] = tile[1 + t % 2];
}

TWINS(shared_into_neighbour) {
  __shared__ int first[64], second[64];
  first[t] = second[t] = g;
  __syncthreads();
  out[g] = first[t + faulty] + second[63 - t];  // shared_into_neighbour
}

TWINS(local_past_end) {
  volatile int own[8];
  for (int i = 0; i < 8; ++i) own[i] = i;
  out[g] = own[in[g] % (8 + faulty)];  // local_past_end
}

TWINS(misaligned_global) {
  const int4 four = *reinterpret_cast<const int4*>(in + (faulty ? 1 : 4));  // misaligned_global
  out[g] = four.x + four.y + four.z + four.w;
}

TWINS(misaligned_shared) {
  __shared__ __align__(8) int tile[64];
  tile[t] = g;
  __syncthreads();
  const int2 two = *reinterpret_cast<int2*>(tile + in[faulty ? 1 : 2]);  // misaligned_shared
  out[g] = two.x + two.y;
}

TWINS(uninitialised_global) {
  out[g] = (faulty ? out[g] : 0) + in[g];  // uninitialised_global
}

TWINS(uninitialised_branch) {
  __shared__ int tile[64];
  if (!faulty || t != 5) tile[t] = in[g];
  __syncthreads();
  if (tile[63 - t] > 0) {  // uninitialised_branch
    for (int i = 0; i < in[t]; ++i) out[g] = in[i];
  }
}

TWINS(uninitialised_address) {
  __shared__ int tile[64];
  if (!faulty || t != 5) tile[t] = g;
  __syncthreads();
  out[g] = in[tile[63 - t]];  // uninitialised_address
}

TWINS(shuffle_from_absent_lane) {
  if (t % 32 >= 16) return;
  out[g] = __shfl_xor_sync(0xFFFF, g, faulty ? 16 : 8);  // shuffle_from_absent_lane
}

TWINS(read_after_write) {
  __shared__ int tile[64];
  tile[t] = g;
  if (!faulty) __syncthreads();
  if (t >= 32) out[g] = tile[t - 32];  // read_after_write
}

TWINS(write_after_read) {
  __shared__ int tile[64];
  tile[t] = g;
  __syncthreads();
  out[g] = tile[t % 32];
  if (!faulty) __syncthreads();
  if (t >= 32) tile[t - 32] = -1;  // write_after_read
  __syncthreads();
  out[g] += tile[t];
}

TWINS(write_after_write) {
  __shared__ int winner;
  if (faulty || t == 0) winner = t + 1;  // write_after_write
  __syncthreads();
  out[g] = winner;
}

// The first step is fused, so the lanes' sums differ in their last bits.
TWINS(butterfly_stops_short) {
  __shared__ float sums[2];
  const float x = in[g] / 7.3f;
  float sum = fmaf(x, x, __shfl_xor_sync(~0u, x * x, 16));
#pragma unroll
  for (int step = 8; step > faulty; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
  sums[t / 32] = sum;  // butterfly_stops_short
  __syncthreads();
  out[g] = sums[0];
}

TWINS(race_within_warp) {
  __shared__ int tile[64];
  tile[t] = g;
  if (!faulty) __syncwarp();
  out[g] = tile[t ^ 1];  // race_within_warp
}

TWINS(race_behind_volatile) {
  __shared__ volatile int tile[64];
  tile[t] = g;
  if (!faulty) __syncwarp();
  out[g] = tile[t ^ 1];  // race_behind_volatile
}

TWINS(race_across_half_warps) {
  __shared__ int tile[64];
  tile[t] = g;
  __syncwarp(t % 32 < 16 ? 0xFFFF : 0xFFFF0000);
  out[g] = tile[t ^ (faulty ? 16 : 8)];  // race_across_half_warps
}

TWINS(race_with_atomic) {
  __shared__ int sum;
  if (t == 0) sum = 0;
  if (!faulty) __syncthreads();
  atomicAdd(&sum, in[g]);  // race_with_atomic
  __syncthreads();
  out[g] = sum;
}

TWINS(blocks_write_one_place) {
  out[faulty ? t : g] = g;  // blocks_write_one_place
}

TWINS(barrier_gone_around) {
  if (!faulty || in[t] < 40) __syncthreads();  // barrier_gone_around
  out[g] = g;
}

TWINS(last_barrier_gone_around) {
  out[g] = g;
  if (!faulty || t < 16) __syncthreads();  // last_barrier_gone_around
}

TWINS(barrier_in_uneven_loop) {
#pragma unroll 1
  for (int i = t; i < in[faulty ? 96 : 64]; i += 64) {
    __syncthreads();  // barrier_in_uneven_loop
    out[g] = i;
  }
}

TWINS(warp_barrier_without_self) {
  __syncwarp(faulty ? 0x7FFFFFFF : 0xFFFFFFFF);  // warp_barrier_without_self
  out[g] = g;
}

TWINS(copy_not_awaited) {
  __shared__ int tile[64];
  __pipeline_memcpy_async(tile + t, in + g, sizeof(int));
  __pipeline_commit();
  if (!faulty) __pipeline_wait_prior(0);
  __syncthreads();
  out[g] = tile[63 - t];  // copy_not_awaited
}

TWINS(wrong_group_awaited) {
  __shared__ int tiles[2][64];
  for (int stage = 0; stage < 2; ++stage) {
    __pipeline_memcpy_async(tiles[stage] + t, in + g, sizeof(int));
    __pipeline_commit();
  }
  __pipeline_wait_prior(1);
  out[g] = tiles[faulty][t];  // wrong_group_awaited
}

TWINS(copy_awaited_without_barrier) {
  __shared__ int tile[64];
  __pipeline_memcpy_async(tile + t, in + g, sizeof(int));
  __pipeline_commit();
  __pipeline_wait_prior(0);
  if (!faulty) __syncthreads();
  out[g] = tile[t % 32];  // copy_awaited_without_barrier
}

TWINS(mbarrier_not_awaited) {
  __shared__ int tile[64];
  __shared__ __mbarrier_t barrier;
  if (t == 0) __mbarrier_init(&barrier, 64);
  __syncthreads();
  tile[t] = g;
  const __mbarrier_token_t token = __mbarrier_arrive(&barrier);
  while (!faulty && !__mbarrier_test_wait(&barrier, token)) continue;
  if (t >= 32) out[g] = tile[t - 32];  // mbarrier_not_awaited
}

__device__ __noinline__ int descend(const int* in, int n) {
  return n == 0 ? 0 : in[descend(in, n - 2) & 63];  // endless_recursion
}

TWINS(endless_recursion) {
  if (t == 0) out[g] = descend(in, 20 + faulty);
}

TWINS(failed_assertion) {
  assert(in[g] < 128 - faulty);  // failed_assertion
  out[g] = g;
}
