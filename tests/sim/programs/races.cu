// Kernels that race if `faulty` is set, and are their own corrections if not. Each runs as eight
// blocks of 64 threads. `out` and `state` hold zeros, and `in` counts up from 0. The lines that
// the finding must name end in the kernel's name.
#include <cuda_awbarrier_primitives.h>
#include <cuda_pipeline.h>

#include <cuda/atomic>

using cuda::atomic_ref;
using Flag = atomic_ref<int, cuda::thread_scope_device>;

#define RACE(name)                                                                   \
  template <bool faulty>                                                             \
  __device__ __forceinline__ void name(int*, const int*, int*, int, int);            \
  extern "C" __global__ void name##_faulty(int* out, const int* in, int* state) {    \
    name<true>(out, in, state, threadIdx.x, blockIdx.x * 64 + threadIdx.x);          \
  }                                                                                  \
  extern "C" __global__ void name##_corrected(int* out, const int* in, int* state) { \
    name<false>(out, in, state, threadIdx.x, blockIdx.x * 64 + threadIdx.x);         \
  }                                                                                  \
  template <bool faulty>                                                             \
  __device__ __forceinline__ void name(int* out, const int* in, int* state, int t, int g)

RACE(lost_update) {
  if (faulty) *out += in[g];  // lost_update
  if (!faulty) atomicAdd(out, in[g]);
}

RACE(shift_in_place) {
  const int next = state[g / 64 * 64 + (t + 1) % 64];  // shift_in_place
  if (!faulty) __syncthreads();
  state[g] = next + in[g] + 1;  // shift_in_place
}

RACE(lanes_exchange_through_global_memory) {
  state[g] = g + 1;  // lanes_exchange_through_global_memory
  faulty ? void(out[g] = __shfl_xor_sync(~0u, g, 1)) : __syncwarp();
  out[g] += state[g ^ 1];  // lanes_exchange_through_global_memory
}

// Bytes that the launch leaves as they are, or changes only later, may come through that cache.
RACE(own_results_through_the_read_only_cache) {
  const int before = __ldg(state + 2 * g);
  state[2 * g] = before + g + 1;  // own_results_through_the_read_only_cache
  __syncthreads();
  const int* const other = state + 2 * (g ^ 32);
  int own = __ldg(other + 1);
  asm volatile("ld.global.nc.L1::no_allocate.u32 %0, [%1];" : "=r"(own) : "l"(other + own));
  out[g] = own + (faulty ? __ldg(other) : *other);  // own_results_through_the_read_only_cache
}

RACE(volatile_hides_nothing) {
  volatile int* table = state;
  table[g] = g + 1;  // volatile_hides_nothing
  if (!faulty) __syncthreads();
  out[g] = table[g ^ 32];  // volatile_hides_nothing
}

RACE(volatile_tree_in_a_loop) {
  __shared__ volatile int sums[64];
  sums[t] = g;
  __syncthreads();
#pragma unroll 1
  for (int step = in[32]; step; step /= 2) {
    if (t < step) sums[t] += sums[t + step];  // volatile_tree_in_a_loop
    if (!faulty) __syncthreads();
  }
  if (t == 0) out[g] = sums[0];
}

// As in NVIDIA's programming guide, which reads the results past the cache and has no second fence.
RACE(volatile_results_without_a_fence) {
  volatile int* results = state;
  if (t == 0) results[blockIdx.x] = g + 1;  // volatile_results_without_a_fence
  if (!faulty) __threadfence();
  if (!__syncthreads_or(t == 0 && atomicAdd(state + 64, 1) == gridDim.x - 1)) return;
  if (t < gridDim.x) out[t] = results[t];  // volatile_results_without_a_fence
}

// As CUB works in place: a flag with no fence says that a block has read its input.
RACE(input_overwritten_after_a_relaxed_flag) {
  volatile int* has_read = state + 512;
  out[g] = state[g];  // input_overwritten_after_a_relaxed_flag
  if (!faulty) __syncthreads();
  if (t == 0) has_read[blockIdx.x] = 1;
  if (blockIdx.x == 0) return;
  while (!has_read[blockIdx.x - 1]) continue;
  state[g - 64] = g;  // input_overwritten_after_a_relaxed_flag
}

RACE(block_zeroes_the_sum) {
  if (faulty && g == 0) *state = 0;  // block_zeroes_the_sum
  if (g >= 64) atomicAdd(state, 1);  // block_zeroes_the_sum
}

RACE(atomic_of_block_scope) {
  atomicAdd_block(state + (faulty ? 0 : blockIdx.x), 1);  // atomic_of_block_scope
}

RACE(maximum_read_too_soon) {
  __shared__ int largest;
  if (t == 0) largest = 0;
  __syncthreads();
  for (int old = largest, assumed = -1; old != assumed;) {
    assumed = old, old = atomicCAS(&largest, assumed, max(assumed, g));  // maximum_read_too_soon
  }
  faulty ? __syncwarp() : __syncthreads();
  out[g] = largest;  // maximum_read_too_soon
}

enum Flaw { kNone, kNoRelease, kNarrowRelease, kNoAcquire, kNoBarrier };

// The block that draws the last ticket sums all blocks' results, and resets the counter.
template <Flaw flaw>
__device__ void take_over(int* out, int* state, int t, int g) {
  int* const tickets = state + 512;
  state[g] = g + 1;  // take_over
  if (flaw != kNoBarrier) __syncthreads();
  bool is_last = false;
  if (t == 0) {
    if (flaw == kNarrowRelease) __threadfence_block();
    if (flaw != kNarrowRelease && flaw != kNoRelease) __threadfence();
    is_last = atomicAdd(tickets, 1) == gridDim.x - 1;
    if (is_last) *tickets = 0;
    if (flaw != kNoAcquire) __threadfence();
  }
  if (!__syncthreads_or(is_last)) return;
  for (int block = 0; block < gridDim.x; ++block) out[t] += state[64 * block + t];  // take_over
}

RACE(no_release) { take_over<faulty ? kNoRelease : kNone>(out, state, t, g); }
RACE(narrow_release) { take_over<faulty ? kNarrowRelease : kNone>(out, state, t, g); }
RACE(no_acquire) { take_over<faulty ? kNoAcquire : kNone>(out, state, t, g); }
RACE(no_barrier_before_the_fence) { take_over<faulty ? kNoBarrier : kNone>(out, state, t, g); }

RACE(sum_read_after_another_counter) {
  if (t) return;
  atomicAdd(state, g + 1);  // sum_read_after_another_counter
  if (!faulty) __threadfence();
  if (atomicAdd(state + 1, 1) != gridDim.x - 1) return;
  __threadfence();
  *out = *state;  // sum_read_after_another_counter
}

RACE(one_reader_is_not_counted) {
  if (t) return;
  const int readers = gridDim.x - 1;
  if (blockIdx.x < readers) {
    out[g] = state[0];  // one_reader_is_not_counted
    if (!faulty || blockIdx.x != 3) Flag(state[8]).fetch_add(1, cuda::memory_order_release);
    return;
  }
  while (Flag(state[8]).load(cuda::memory_order_acquire) < readers - faulty) continue;
  state[0] = 5;  // one_reader_is_not_counted
}

RACE(wait_for_one_block_too_few) {
  if (t) return;
  const int others = gridDim.x - 1;
  if (blockIdx.x < others) {
    state[blockIdx.x] = g + 1;  // wait_for_one_block_too_few
    Flag(state[8]).fetch_add(1, cuda::memory_order_release);
    return;
  }
  while (Flag(state[8]).load(cuda::memory_order_acquire) < others - faulty) continue;
  for (int block = 0; block < others; ++block) *out += state[block];  // wait_for_one_block_too_few
}

RACE(unlocked_before_the_store) {
  if (t) return;
  while (Flag(state[8]).exchange(1, cuda::memory_order_acquire)) continue;
  if (faulty) Flag(state[8]).store(0, cuda::memory_order_release);
  *out += g + 1;  // unlocked_before_the_store
  if (!faulty) Flag(state[8]).store(0, cuda::memory_order_release);
}

RACE(flag_between_warps) {
  __shared__ int value;
  __shared__ volatile int ready;
  if (t == 0) ready = 0;
  __syncthreads();
  if (t == 32) {
    value = g;  // flag_between_warps
    if (!faulty) __threadfence_block();
    ready = 1;
  } else if (t == 0) {
    while (!ready) continue;
    __threadfence_block();
    out[g] = value;  // flag_between_warps
  }
}

RACE(equal_store_overtakes_a_read) {
  __shared__ int value;
  if (t == 0) value = 1;
  __syncthreads();
  if (t == 0) out[g] = value;  // equal_store_overtakes_a_read
  if (!faulty) __syncthreads();
  __syncwarp();
  value = 2;  // equal_store_overtakes_a_read
}

RACE(flag_read_by_one_who_did_not_set_it) {
  if (!faulty || g < 448) *state = 1;  // flag_read_by_one_who_did_not_set_it
  asm volatile("" ::: "memory");
  out[g] = *state;  // flag_read_by_one_who_did_not_set_it
}

__device__ void await(__mbarrier_t* barrier, int parity) {
  asm volatile(
      "{ .reg .pred done; again: mbarrier.test_wait.parity.shared.b64 done, [%0], %1;"
      "@!done bra again; }" ::"r"(unsigned(__cvta_generic_to_shared(barrier))),
      "r"(parity)
      : "memory");
}

// Enough rounds that the history is compacted, with the mistake in the last.
RACE(one_lane_frees_the_stage) {
  constexpr int kRounds = 6000;
  __shared__ int stage[32];
  __shared__ __mbarrier_t full, empty;
  if (blockIdx.x) return;
  if (t == 0) __mbarrier_init(&full, 32), __mbarrier_init(&empty, 1);
  __syncthreads();
  int sum = 0;
  for (int round = 0; round < kRounds; ++round) {
    if (t < 32) {
      if (round) await(&empty, (round - 1) % 2);
      stage[t] = round + 1;  // one_lane_frees_the_stage
      __mbarrier_arrive(&full);
    } else {
      await(&full, round % 2);
      sum += stage[63 - t];  // one_lane_frees_the_stage
      if (!faulty || round != kRounds - 2) __syncwarp();
      if (t == 32) __mbarrier_arrive(&empty);
      __syncwarp();
    }
  }
  out[g] = sum;
}

RACE(copy_awaited_at_the_wrong_barrier) {
  __shared__ int tiles[2][64];
  __shared__ __mbarrier_t landed[2];
  if (t < 2) __mbarrier_init(landed + t, 64);
  __syncthreads();
  for (int stage = 0; stage < 2; ++stage) {
    __pipeline_memcpy_async(tiles[stage] + t, in + g, 4);  // copy_awaited_at_the_wrong_barrier
    __pipeline_arrive_on(landed + stage);
    __mbarrier_arrive(landed + stage);
  }
  await(landed + !faulty, 0);
  if (t >= 32) out[g] = tiles[1][t];  // copy_awaited_at_the_wrong_barrier
}

// These are right as they are.

extern "C" __global__ void compare_and_swap_loop(int* out, const int* in, int*) {
  int old = *out, assumed;
  do {
    assumed = old, old = atomicCAS(out, assumed, assumed + in[threadIdx.x]);
  } while (old != assumed);
}

extern "C" __global__ void test_before_maximum(int* out, const int* in, int*) {
  const int value = in[blockIdx.x * 64 + threadIdx.x];
  if (value > *out) atomicMax(out, value);
}

extern "C" __global__ void store_after_a_shuffle(int* out, const int* in, int*) {
  int* const own = out + blockIdx.x * 2 + threadIdx.x / 32;
  const int sum = __reduce_add_sync(~0u, *own + in[threadIdx.x]);
  if (threadIdx.x % 32 == 0) *own = sum;
}
