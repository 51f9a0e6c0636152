// Mistakes in the idioms of everyday CUDA code. See mistakes.h.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cuda_pipeline.h>

#include <cuda/barrier>
#include <cuda/pipeline>
#include <cuda/semaphore>
#include <thread>

#include "mistakes.h"

#pragma nv_diag_suppress static_var_with_dynamic_init

namespace cg = cooperative_groups;
using Flag = cuda::atomic_ref<int, cuda::thread_scope_device>;

__global__ void count_up(int* values) { values[threadIdx.x] = threadIdx.x + 1; }
__global__ void add_up(int* sum, const int* values) { atomicAdd(sum, values[threadIdx.x]); }

// `in` holds 1 to 256, and `out` zeros.
void check(void (*kernel)(int* out, int* in), int blocks, int threads, int due) {
  int *const out = zeros(1024), *const in = zeros();
  count_up<<<1, 256>>>(in);
  kernel<<<blocks, threads>>>(out, in);
  expect_result(out, due);
}

#define KERNEL(name, blocks, threads, due)                       \
  __global__ void name##_kernel(int*, int*);                     \
  SCENARIO(name) { check(name##_kernel, blocks, threads, due); } \
  __global__ void name##_kernel(int* out, int* in)

KERNEL(flag_tested_once, 2, 1, 5) {
  if (blockIdx.x == 0) return in[0] = 5, Flag(out[1]).store(1, cuda::memory_order_release);
  while (!Flag(out[1]).load(cuda::memory_order_acquire)) {
    atomicAdd(out + 2, 1);
    if (faulty) break;
  }
  *out = in[0];
}

KERNEL(flag_that_decides_nothing, 2, 32, 5) {
  __shared__ int is_ready;
  if (blockIdx.x == 0 && threadIdx.x == 0) in[0] = 5, Flag(out[1]).store(1);
  if (blockIdx.x == 0) return;
  if (threadIdx.x == 0) is_ready = Flag(out[1]).load();
  __syncthreads();
  out[32 + threadIdx.x] = is_ready;
  if (faulty || is_ready) out[64 + threadIdx.x] = in[0];
  *out = 5;
}

KERNEL(flag_left_set_by_the_last_launch, 2, 1, 5) {
  Flag flag(in[200]);  // which holds 201
  if (blockIdx.x == 0) return in[0] = 5, flag.store(faulty ? 201 : 202, cuda::memory_order_release);
  while (flag.load(cuda::memory_order_acquire) != (faulty ? 201 : 202)) continue;
  *out = in[0];
}

template <cuda::thread_scope scope>
__device__ void pass_values(int* out, int* box, bool produces) {
  cuda::atomic_ref<int, scope> written(box[1]), read(box[2]);
  for (int round = 1; round <= 3; ++round) {
    if (produces) {
      while (!faulty && read.load() < round - 1) continue;
      *box = round, written.store(round);
    } else {
      while (written.load() < round) continue;
      *out += *box, read.store(round);
    }
  }
}

KERNEL(producing_block_runs_ahead, 2, 1, 6) {
  pass_values<cuda::thread_scope_device>(out, out + 8, blockIdx.x == 0);
}

KERNEL(producing_warp_runs_ahead, 1, 64, 6) {
  __shared__ int box[3];
  if (threadIdx.x < 3) box[threadIdx.x] = 0;
  __syncthreads();
  if (threadIdx.x % 32 == 0) pass_values<cuda::thread_scope_block>(out, box, threadIdx.x == 0);
}

KERNEL(wait_for_an_earlier_round, 2, 1, 3) {
  for (int round = 1; round <= 2; ++round) {
    if (blockIdx.x == 0) out[8 + round] = round, Flag(out[1]).store(round);
    while (blockIdx.x == 1 && Flag(out[1]).load() < (faulty ? 1 : round)) continue;
    if (blockIdx.x == 1) *out += out[8 + round];
  }
}

KERNEL(last_block_to_start_counts_too_few, 4, 1, 3) {
  if (blockIdx.x != 2) return out[8 + blockIdx.x] = 1, void(Flag(out[1]).fetch_add(1));
  while (Flag(out[1]).load() < 3 - faulty) continue;
  *out = out[8] + out[9] + out[11];
}

KERNEL(stage_refilled_without_a_wait, 1, 64, 1 + 33 + 65) {
  __shared__ int stage[32];
  __shared__ cuda::barrier<cuda::thread_scope_block> full, empty;
  if (threadIdx.x == 0) init(&full, 32), init(&empty, 32);
  __syncthreads();
  for (int round = 0; round < 3; ++round) {
    if (threadIdx.x < 32) {
      if (!faulty && round) empty.wait_parity((round - 1) % 2);
      stage[threadIdx.x] = in[32 * round + threadIdx.x];
      (void)full.arrive();
    } else {
      full.wait_parity(round % 2);
      out[threadIdx.x - 32] += stage[threadIdx.x - 32];
      (void)empty.arrive();
    }
  }
}

KERNEL(loser_of_an_election_goes_on, 4, 1, 4 * 9) {
  if (atomicCAS(out + 1, 0, 1) == 0) {
    in[0] = 9, Flag(out[1]).store(2, cuda::memory_order_release);
  } else if (!faulty) {
    while (Flag(out[1]).load(cuda::memory_order_acquire) != 2) continue;
  }
  __threadfence();
  atomicAdd(out, in[0]);
}

KERNEL(source_overwritten_by_its_copier, 1, 32, 1) {
  __shared__ int tile[32];
  __pipeline_memcpy_async(tile + threadIdx.x, in + threadIdx.x, 4), __pipeline_commit();
  if (!faulty) __pipeline_wait_prior(0);
  in[threadIdx.x] = 0;
  __pipeline_wait_prior(0);
  out[threadIdx.x] = tile[threadIdx.x];
}

KERNEL(source_overwritten_after_an_early_barrier, 1, 64, 1) {
  __shared__ int tile[32];
  const bool copies = threadIdx.x / 32 == 0;
  if (copies) __pipeline_memcpy_async(tile + threadIdx.x, in + threadIdx.x, 4), __pipeline_commit();
  if (faulty) __syncthreads();
  __pipeline_wait_prior(0);
  if (!faulty) __syncthreads();
  copies ? out[threadIdx.x] = tile[threadIdx.x] : in[threadIdx.x - 32] = 0;
}

KERNEL(source_given_to_another_block, 2, 1, 1) {
  __shared__ int value;
  if (blockIdx.x == 1) {
    while (!Flag(out[1]).load(cuda::memory_order_acquire)) continue;
    return void(in[0] = 0);
  }
  __pipeline_memcpy_async(&value, in, 4), __pipeline_commit();
  if (!faulty) __pipeline_wait_prior(0);
  Flag(out[1]).store(1, cuda::memory_order_release);
  __pipeline_wait_prior(0);
  *out = value;
}

__device__ void add_to_half(unsigned short* half, int amount) {
  const int shift = reinterpret_cast<size_t>(half) % 4 * 8;
  auto* const word = reinterpret_cast<unsigned*>(reinterpret_cast<size_t>(half) & ~size_t{3});
  for (unsigned old = *word, assumed = ~old; old != assumed;) {
    const unsigned sum = ((assumed = old) >> shift) + amount & 0xFFFF;
    old = atomicCAS(word, assumed, (assumed & ~(0xFFFFu << shift)) | sum << shift);
  }
}

KERNEL(store_into_a_narrow_atomic, 3, 64, 7 << 16 | 190) {
  auto* const halves = reinterpret_cast<unsigned short*>(out);
  const int thread = blockIdx.x * 64 + threadIdx.x;
  if (thread == 0 || thread == 100) return void(halves[faulty ? 0 : 1] = 7);
  add_to_half(halves, 1);
}

KERNEL(byte_beside_a_shared_atomic, 1, 64, 7 << 8 | 63) {
  __shared__ union {
    int word;
    unsigned char bytes[4];
  } shared;
  if (threadIdx.x == 0) shared.word = 0;
  __syncthreads();
  cuda::atomic_ref<unsigned char, cuda::thread_scope_block> counter(shared.bytes[0]);
  threadIdx.x == 32 ? shared.bytes[faulty ? 0 : 1] = 7 : counter.fetch_add(1);
  __syncthreads();
  *out = shared.word;
}

__device__ int block_sum(int value) {
  __shared__ int partial[2];
  value = __reduce_add_sync(~0u, value);
  if (!faulty) __syncthreads();
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = value;
  __syncthreads();
  return partial[0] + partial[1];
}

KERNEL(reduction_buffer_used_twice, 1, 64, 2080 + 64) {
  const int first = block_sum(in[threadIdx.x]);
  out[threadIdx.x] = first + block_sum(1);
}

KERNEL(tile_too_small_for_its_sync, 1, 32, 17) {
  __shared__ int values[32];
  values[threadIdx.x] = in[threadIdx.x];
  cg::tiled_partition<faulty ? 16 : 32>(cg::this_thread_block()).sync();
  out[threadIdx.x] = values[threadIdx.x ^ 16];
}

KERNEL(store_between_arrival_and_wait, 1, 64, 64) {
  __shared__ int values[64];
  __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
  if (threadIdx.x == 0) init(&barrier, 64);
  __syncthreads();
  if (!faulty) values[threadIdx.x] = in[threadIdx.x];
  auto token = barrier.arrive();
  if (faulty) values[threadIdx.x] = in[threadIdx.x];
  barrier.wait(std::move(token));
  out[threadIdx.x] = values[63 - threadIdx.x];
}

KERNEL(stage_released_before_its_use, 1, 64, 64 + 128 + 192 + 256) {
  __shared__ int tiles[2][64];
  __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
  const auto block = cg::this_thread_block();
  auto pipeline = cuda::make_pipeline(block, &state);
  for (int tile = 0, fetched = 0; tile < 4; ++tile) {
    for (; fetched < min(tile + 2, 4); ++fetched) {
      pipeline.producer_acquire();
      cuda::memcpy_async(block, tiles[fetched % 2], in + 64 * fetched, sizeof *tiles, pipeline);
      pipeline.producer_commit();
    }
    pipeline.consumer_wait();
    if (faulty) pipeline.consumer_release();
    out[threadIdx.x] += tiles[tile % 2][63 - threadIdx.x];
    if (!faulty) pipeline.consumer_release();
  }
}

KERNEL(producer_is_never_held_back, 1, 64, 1 + 33 + 65) {
  __shared__ int slot[32];
  for (int round = 0; round < 3; ++round) {
    if (threadIdx.x < 32) {
      if (!faulty && round) asm volatile("bar.sync 2, 64;" ::: "memory");
      slot[threadIdx.x] = in[32 * round + threadIdx.x];
      asm volatile("bar.sync 1, 64;" ::: "memory");
    } else {
      asm volatile("bar.sync 1, 64;" ::: "memory");
      out[threadIdx.x - 32] += slot[threadIdx.x - 32];
      if (!faulty && round < 2) asm volatile("bar.arrive 2, 64;" ::: "memory");
    }
  }
}

// As a split product's blocks take turns at one tile.
KERNEL(semaphore_passed_on_by_one_thread, 4, 64, 4) {
  for (int turn = -1; __syncthreads_and(turn != blockIdx.x);) {
    if (threadIdx.x == 0) turn = Flag(out[100]).load(cuda::memory_order_acquire);
  }
  out[threadIdx.x] += in[threadIdx.x];
  if (!faulty) __syncthreads();
  if (threadIdx.x == 0) Flag(out[100]).store(blockIdx.x + 1, cuda::memory_order_release);
}

KERNEL(item_announced_before_it_is_written, 5, 1, 1 + 2 + 3 + 4) {
  int *const reserved = out + 1, *const ready = out + 2, *const queue = out + 8;
  if (blockIdx.x == 0) {
    while (Flag(*(faulty ? reserved : ready)).load() < 4) continue;
    return void(*out = queue[0] + queue[1] + queue[2] + queue[3]);
  }
  queue[Flag(*reserved).fetch_add(1)] = blockIdx.x;
  Flag(*ready).fetch_add(1);
}

__device__ cuda::binary_semaphore<faulty ? cuda::thread_scope_block : cuda::thread_scope_device>
    guard{1};

KERNEL(lock_of_block_scope, 3, 2, 6) { guard.acquire(), ++*out, guard.release(); }

// The count must be cleared before the others are let go, or it may lose their next arrivals.
KERNEL(grid_barrier_cleared_too_late, 3, 32, 3) {
  volatile int* const generation = out + 101;
  for (int round = 0; round < 3; ++round) {
    if (blockIdx.x == round && threadIdx.x == 0) ++*out;
    __syncthreads();
    if (threadIdx.x == 0) {
      __threadfence();
      if (atomicAdd(out + 100, 1) == gridDim.x - 1) {
        if (!faulty) out[100] = 0;
        __threadfence();
        *generation = round + 1;
        if (faulty) out[100] = 0;
      }
      while (*generation <= round) continue;
      __threadfence();
    }
    __syncthreads();
  }
}

KERNEL(bits_of_one_word, 1, 4, 0x01010101) {
  faulty ? * out |= 1 << 8 * threadIdx.x : reinterpret_cast<char*>(out)[threadIdx.x] = 1;
}

__constant__ int factor;
__global__ void scale(int* out) { *out = factor; }

SCENARIO(constant_set_for_another_stream) {
  int* const out = zeros();
  const cudaStream_t first = new_stream();
  for (int value : {1, 2}) {
    const cudaStream_t stream = faulty ? new_stream() : first;
    OK(cudaMemcpyToSymbolAsync(factor, &value, sizeof value, 0, cudaMemcpyDefault, stream));
    scale<<<1, 1, 0, stream>>>(out + value);
  }
  expect_result(out + 2, 2);
}

SCENARIO(peer_copy_does_not_wait) {
  int* const values = zeros();
  const cudaStream_t producing = new_stream();
  count_up<<<1, 64, 0, producing>>>(values);
  const cudaEvent_t produced = recorded(producing);
  OK(cudaSetDevice(1));
  int* const copy = device_array<int>(64);
  const cudaStream_t copying = new_stream();
  if (!faulty) OK(cudaStreamWaitEvent(copying, produced));
  OK(cudaMemcpyPeerAsync(copy, 1, values, 0, 64 * sizeof(int), copying));
  expect_result(copy + 63, 64);
}

SCENARIO(buffer_refilled_before_its_consumer_ends) {
  int *const buffer = zeros(), *const sum = zeros();
  const cudaStream_t filling = new_stream(), using_it = new_stream();
  for (int step = 1; step <= 3; ++step) {
    OK(cudaMemsetAsync(buffer, step, sizeof(int), filling));
    OK(cudaStreamWaitEvent(using_it, recorded(filling)));
    add_up<<<1, 1, 0, using_it>>>(sum, buffer);
    if (!faulty) OK(cudaStreamWaitEvent(filling, recorded(using_it)));
  }
  expect_result(sum, 0x06060606);
}

SCENARIO(columns_overlap) {
  int *const from = zeros(), *const to = zeros();
  count_up<<<1, 256>>>(from), OK(cudaDeviceSynchronize());
  for (int half : {0, 1}) {
    OK(cudaMemcpy2DAsync(to + (8 - faulty) * half, 64, from + half, 64, 32, 16, cudaMemcpyDefault,
                         new_stream()));
  }
  expect_result(to + 8, 2);
}

SCENARIO(event_queried_once) {
  int* values;
  OK(cudaMallocManaged(&values, 64 * sizeof(int)));
  count_up<<<1, 64>>>(values);
  for (const cudaEvent_t end = recorded(nullptr); cudaEventQuery(end) && !faulty;) continue;
  EXPECT(*(volatile int*)values == 1 || faulty);
}

SCENARIO(captured_fork_joined_too_late) {
  int *const values = zeros(), *const sum = zeros();
  const cudaStream_t origin = new_stream(), side = new_stream();
  OK(cudaStreamBeginCapture(origin, cudaStreamCaptureModeGlobal));
  OK(cudaStreamWaitEvent(side, recorded(origin)));
  count_up<<<1, 64, 0, side>>>(values);
  if (!faulty) OK(cudaStreamWaitEvent(origin, recorded(side)));
  add_up<<<1, 64, 0, origin>>>(sum, values);
  OK(cudaStreamWaitEvent(origin, recorded(side)));
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  OK(cudaStreamEndCapture(origin, &graph)), OK(cudaGraphInstantiate(&executable, graph));
  OK(cudaGraphLaunch(executable, origin));
  expect_result(sum, 2080);
}

// The launches of one executable follow each other, whatever their streams.
SCENARIO(two_executables_share_a_workspace) {
  int* const workspace = zeros();
  const cudaStream_t stream = new_stream();
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  append<<<1, 1, 0, stream>>>(workspace, 1);
  cudaGraph_t graph;
  cudaGraphExec_t executables[2];
  OK(cudaStreamEndCapture(stream, &graph));
  for (cudaGraphExec_t& executable : executables) OK(cudaGraphInstantiate(&executable, graph));
  for (int turn : {0, 1}) OK(cudaGraphLaunch(executables[faulty * turn], new_stream()));
  expect_result(workspace, 11);
}

SCENARIO(threads_with_their_own_default_streams) {
  int *const values = zeros(), *const sum = zeros();
  const cudaStream_t stream = faulty ? cudaStreamPerThread : cudaStreamLegacy;
  std::thread([=] { count_up<<<1, 64, 0, stream>>>(values); }).join();
  add_up<<<1, 64, 0, stream>>>(sum, values);
  expect_result(sum, 2080);
}

__global__ void take_turn(int* sum, int* semaphore) {
  while (Flag(*semaphore).load() != blockIdx.x) continue;
  ++*sum, Flag(*semaphore).store(blockIdx.x + 1);
}

SCENARIO(semaphore_cleared_on_another_stream) {
  int *const sum = zeros(), *const semaphore = zeros();
  OK(cudaMemset(semaphore, 9, sizeof(int))), OK(cudaDeviceSynchronize());
  const cudaStream_t stream = new_stream();
  OK(cudaMemsetAsync(semaphore, 0, sizeof(int), faulty ? nullptr : stream));
  take_turn<<<3, 1, 0, stream>>>(sum, semaphore);
  expect_result(sum, 3);
}
