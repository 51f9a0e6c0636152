// Mistakes of the kinds that inference engines and their libraries have made.
#include <cuda_fp16.h>
#include <cuda_pipeline.h>

#include <cassert>
#include <cub/block/block_reduce.cuh>
#include <cuda/atomic>
#include <vector>

#include "mistakes.h"

// Its body has the thread's and the block's index as `t` and `b`.
#define KERNEL(name, blocks, threads, due)                           \
  __device__ __forceinline__ void name##_body(int*, int*, int, int); \
  __global__ void name##_kernel(int* data, int* flags) {             \
    name##_body(data, flags, threadIdx.x, blockIdx.x);               \
  }                                                                  \
  SCENARIO(name) {                                                   \
    int* const data = zeros(8192);                                   \
    name##_kernel<<<blocks, threads>>>(data, zeros());               \
    expect_result(data, due);                                        \
  }                                                                  \
  __device__ __forceinline__ void name##_body(int* data, int* flags, int t, int b)

using Flag = cuda::atomic_ref<int, cuda::thread_scope_device>;
using FarFlag = cuda::atomic_ref<int, cuda::thread_scope_system>;
constexpr auto kAcquire = cuda::memory_order_acquire, kRelease = cuda::memory_order_release;

__device__ __forceinline__ void lock(int* word) {
  while (Flag(*word).exchange(1, kAcquire)) __nanosleep(20);
}
__device__ __forceinline__ void unlock(int* word) { Flag(*word).store(0, kRelease); }

KERNEL(prefix_searched_before_it_is_whole, 1, 128, 42) {
  __shared__ int prefix[64];
  if (t < 64) prefix[t] = 0;
  __syncthreads();
  if (t < 64) prefix[t] = 3 * t;
  if (!faulty) __syncthreads();
  int low = 0;
  for (int step = 32; step; step /= 2) low += prefix[low + step] <= t ? step : 0;
  data[127 - t] = low;
}

KERNEL(winners_weight_summed_without_a_sync, 2, 32, 31 + 30 + 29) {
  int score = t, sum = 0;
  for (int k = 0; k < 3; ++k) {
    const int best = __reduce_max_sync(~0u, score);
    if (score == best) data[8 + 4 * b + k] = score, score = -1;
    if (!faulty) __syncwarp();
    if (t == 0) sum += data[8 + 4 * b + k];
  }
  if (t == 0) data[b] = sum;
}

KERNEL(storage_of_two_block_reductions, 1, 128, 127 * 64 + 127) {
  using Reduce = cub::BlockReduce<int, 128>;
  __shared__ Reduce::TempStorage storage;
  const int sum = Reduce(storage).Sum(t);
  if (!faulty) __syncthreads();
  const int most = Reduce(storage).Reduce(t, [](int x, int y) { return max(x, y); });
  if (t == 0) *data = sum + most;
}

KERNEL(epilogue_takes_a_stage_still_in_flight, 1, 64, 9) {
  __shared__ int4 stages[3][64];
  const int4* const tiles = reinterpret_cast<int4*>(data + 256);
  int sum = 9;
  for (int tile = 0; tile < 5; ++tile) {
    __pipeline_memcpy_async(&stages[tile % 3][t], tiles + 64 * tile + t, 16), __pipeline_commit();
    __pipeline_wait_prior(1), __syncthreads();
    if (tile) sum += stages[(tile - 1) % 3][63 - t].x;
  }
  __pipeline_wait_prior(0);
  if (!faulty) __syncthreads();
  stages[1][63 - t].x = sum;
  __syncthreads();
  data[t] = stages[1][t].x;
}

KERNEL(round_number_raised_by_the_first_block, 4, 32, 1) {
  const int round = flags[0];
  data[32 + 32 * b + t] = round + 1;
  __syncthreads();
  if (t) return;
  const bool is_last = Flag(flags[1]).fetch_add(1) == gridDim.x - 1;
  if (faulty ? b == 0 : is_last) data[0] = flags[0] = round + 1;
}

// The owner of a tile waits for a count, to which a peer has added for an earlier tile as well.
KERNEL(partial_tiles_share_one_count, 3, 64, 1 + 2 + 2 + 4) {
  for (int tile = 0; tile < 2; ++tile) {
    int *const partials = data + 256 * (1 + tile), *const count = flags + (faulty ? 0 : tile);
    if (b) {
      partials[64 * b + t] = b * (1 + tile);
      __syncthreads();
      if (t == 0) Flag(*count).fetch_add(1, kRelease);
      continue;
    }
    while (t == 0 && Flag(*count).load(kAcquire) < (faulty ? 2 + 2 * tile : 2)) continue;
    __syncthreads();
    data[t] += partials[64 + t] + partials[128 + t];
  }
}

// A page goes back to the free list, and only then is its last row read.
KERNEL(page_read_after_it_is_freed, 3, 32, 0) {
  __shared__ int page;
  int *const freed = flags + 8, *const count = flags + 1;
  for (int step = 0; step < 6; ++step) {
    if (t == 0) lock(flags), page = *count ? freed[--*count] : ++flags[2], unlock(flags);
    __syncthreads();
    int* const row = data + 32 * page;
    row[t] = 100 * b + step + 1;
    __syncthreads();
    const bool is_late = faulty && b == 1 && step == 3;
    if (!is_late) data[1024 + 32 * b + t] += row[31 - t];
    __syncthreads();
    if (t == 0) lock(flags), freed[(*count)++] = page, unlock(flags);
    __syncthreads();
    if (is_late) data[1024 + 32 * b + t] += row[31 - t];
  }
}

// Only a block that is many rounds ahead of the other meets its store.
KERNEL(scale_updated_between_two_late_rounds, 2, 1, 200) {
  for (int round = 0; round < 100; ++round) {
    const bool updates = b == 0 && round == 70, reads = b == 1 && round == 85;
    if (faulty && updates) data[1] = 5;
    lock(flags);
    if (!faulty && updates) data[1] = 5;
    if (reads) data[2] = data[1];
    ++data[0];
    unlock(flags);
  }
}

// Blocks store neighbouring halves, which is right, unless one goes by the word.
KERNEL(odd_row_stored_in_pairs, 2, 32, 0x3C003C00) {
  __half* const row = reinterpret_cast<__half*>(data) + 33 * b;
  row[t] = 1 + b;
  if (t) return;
  if (faulty && b == 0) *reinterpret_cast<__half2*>(row + 32) = {__half(1), __half(-1)};
  if (!faulty || b) row[32] = 1 + b;
}

KERNEL(named_barrier_frees_the_tile_early, 1, 96, 1 + 2 + 3) {
  __shared__ int tile[32];
  int sum = 0;
  for (int round = 1; round <= 3; ++round) {
    if (t < 32) {
      if (round > 1) asm volatile("bar.sync 2, 96;" ::: "memory");
      tile[t] = round;
      asm volatile("bar.arrive 1, 96;" ::: "memory");
      continue;
    }
    asm volatile("bar.sync 1, 96;" ::: "memory");
    if (!faulty) sum += tile[t % 32];
    if (round < 3) asm volatile("bar.arrive 2, 96;" ::: "memory");
    if (faulty) sum += tile[t % 32];
  }
  if (t >= 32) data[t - 32] = sum;
}

// Every block of a sequence shifts its state in place, where only one should.
KERNEL(state_shifted_while_other_chunks_read_it, 3, 32, 7) {
  int* const state = data + 64;
  if (b == 0) data[t] = state[t] + 7;
  if (b == 2) (faulty ? state : state + 32)[t] = t + 1;
}

KERNEL(ticket_taken_for_the_index, 4, 32, 1) {
  if (t) return;
  const int ticket = atomicAdd(flags, 1);
  assert(faulty ? b || !ticket : ticket < gridDim.x);
  data[ticket] = 1;
}

KERNEL(short_wait_beside_an_endless_one, 3, 1, 7) {
  if (b == 0) return data[1] = 7, Flag(flags[0]).store(1, kRelease);
  if (b == 1) return Flag(flags[1]).store(1, kRelease);
  while (!Flag(flags[1]).load(kAcquire)) continue;
  for (int tries = 0; !Flag(flags[0]).load(kAcquire); ++tries) {
    if (tries < 50'000'000) continue;
    if (faulty) break;
    __trap();
  }
  data[0] = data[1];
}

__global__ void fill(int* data, int value) { data[threadIdx.x] = value; }
__global__ void add(int* to, const int* from) { to[threadIdx.x] += from[threadIdx.x]; }
__global__ void count_step(int* flags) { lock(flags), ++flags[1], unlock(flags); }

SCENARIO(streams_that_alternate_at_a_lock) {
  int *const table = zeros(), *const out = zeros(), *const flags = zeros();
  const cudaStream_t loader = new_stream(), decoder = new_stream();
  for (int step = 0; step < 5; ++step) {
    if (step == 1) fill<<<1, 32, 0, loader>>>(table, 3);
    if (step == 1 && !faulty) OK(cudaStreamWaitEvent(decoder, recorded(loader)));
    if (step == 4) OK(cudaMemcpyAsync(out, table, 128, cudaMemcpyDefault, decoder));
    for (const cudaStream_t stream : {loader, decoder}) count_step<<<1, 1, 0, stream>>>(flags);
  }
  expect_result(out, 3);
}

SCENARIO(event_awaited_before_it_is_recorded) {
  int *const cache = zeros(), *const out = zeros();
  const cudaStream_t transfer = new_stream(), compute = new_stream();
  const cudaEvent_t loaded = recorded(transfer);
  for (int layer = 0; layer < 3; ++layer) {
    fill<<<1, 32, 0, transfer>>>(cache + 32 * layer, layer + 1);
    if (faulty) OK(cudaStreamWaitEvent(compute, loaded));
    OK(cudaEventRecord(loaded, transfer));
    if (!faulty) OK(cudaStreamWaitEvent(compute, loaded));
    add<<<1, 32, 0, compute>>>(out, cache + 32 * layer);
  }
  expect_result(out, 6);
}

// The host waits for the step before the last, which needs two buffers.
SCENARIO(sampled_tokens_read_a_step_late) {
  int *const tokens = zeros(), *const host = pinned_zeros();
  const cudaStream_t stream = new_stream();
  cudaEvent_t last = nullptr;
  int sum = 0;
  for (int step = 0; step < 4; ++step) {
    fill<<<1, 32, 0, stream>>>(tokens, step + 1);
    OK(cudaMemcpyAsync(host + !faulty * step % 2 * 32, tokens, 128, cudaMemcpyDefault, stream));
    if (last) OK(cudaEventSynchronize(last)), sum += host[!faulty * (step - 1) % 2 * 32];
    last = recorded(stream);
  }
  OK(cudaDeviceSynchronize());
  EXPECT(faulty || sum == 6);
}

SCENARIO(default_stream_clears_what_another_uses) {
  int *const counts = zeros(), *const ones = zeros();
  const cudaStream_t stream = new_stream(faulty ? cudaStreamNonBlocking : cudaStreamDefault);
  OK(cudaMemset(ones, 1, 128));
  add<<<1, 32, 0, stream>>>(counts, ones);
  expect_result(counts, 0x01010101);
}

__global__ void reduce_two_ranks(int* out, int* own, const int* peer, int* flags,
                                 int* peers_flags) {
  const int t = 32 * blockIdx.x + threadIdx.x;
  own[t] = t + 1;
  __syncthreads();
  if (threadIdx.x == 0) {
    FarFlag(peers_flags[blockIdx.x]).store(1, kRelease);
    while (!FarFlag(flags[blockIdx.x]).load(kAcquire)) continue;
  }
  __syncthreads();
  out[t] = own[t] + peer[faulty ? 63 - t : t];
}

// Each block meets only the peer's block of its own index, but reads another's part.
SCENARIO(block_reads_what_another_block_of_its_peer_wrote) {
  int *data[2], *flags[2];
  for (int rank : {0, 1}) {
    OK(cudaSetDevice(rank)), OK(cudaDeviceEnablePeerAccess(1 - rank, 0));
    data[rank] = zeros(), flags[rank] = zeros();
  }
  for (int rank : {0, 1}) {
    OK(cudaSetDevice(rank));
    reduce_two_ranks<<<2, 32>>>(data[rank] + 64, data[rank], data[1 - rank], flags[rank],
                                flags[1 - rank]);
  }
  expect_result(data[0] + 64, 2);
}

__global__ void sum_in_last_block(int* out, int* partials, int* tickets, int value) {
  partials[blockIdx.x] = value;
  if (Flag(*tickets).fetch_add(1) != gridDim.x - 1) return;
  for (int block = 0; block < gridDim.x; ++block) *out += partials[block];
  Flag(*tickets).store(0, kRelease);
}

// The partial sums are apart, and the tickets are not. Whole launches in any order are right.
SCENARIO(tickets_shared_by_two_streams) {
  int *const out = zeros(), *const partials = zeros(), *const tickets = zeros();
  for (int side : {0, 1}) {
    sum_in_last_block<<<4, 1, 0, new_stream()>>>(out + side, partials + 8 * side,
                                                 tickets + !faulty * side, 1 + side);
  }
  expect_result(out, 4);
}

SCENARIO(freed_on_the_stream_that_allocated_it) {
  int *const out = zeros(), *scratch;
  const cudaStream_t main = new_stream(), side = new_stream();
  OK(cudaMallocAsync(&scratch, 128, main));
  fill<<<1, 32, 0, main>>>(scratch, 2);
  OK(cudaStreamWaitEvent(side, recorded(main)));
  add<<<1, 32, 0, side>>>(out, scratch);
  if (!faulty) OK(cudaStreamWaitEvent(main, recorded(side)));
  OK(cudaFreeAsync(scratch, main));
  OK(cudaStreamSynchronize(side));
  expect_result(out, 2);
}

SCENARIO(used_before_its_stream_allocates_it) {
  int* scratch;
  const cudaStream_t main = new_stream(), side = new_stream();
  OK(cudaMallocAsync(&scratch, 128, main));
  if (!faulty) OK(cudaStreamWaitEvent(side, recorded(main)));
  fill<<<1, 32, 0, side>>>(scratch, 2);
  OK(cudaStreamSynchronize(side));
  expect_result(scratch, 2);
}

// The small copy counts as having landed.
SCENARIO(weights_used_as_soon_as_their_copy_returns) {
  constexpr int kLarge = 1 << 16;
  int *const out = zeros(), *const table = zeros(), *const weights = zeros(kLarge);
  std::vector<int> host(kLarge, 3);
  OK(cudaMemcpy(weights, host.data(), 4 * kLarge, cudaMemcpyHostToDevice));
  host.assign(kLarge, 4);
  const cudaStream_t stream = new_stream();
  if (!faulty) OK(cudaStreamSynchronize(nullptr));
  add<<<1, 32, 0, stream>>>(out, weights);
  OK(cudaMemcpy(table, host.data(), 128, cudaMemcpyHostToDevice));
  add<<<1, 32, 0, stream>>>(out, table);
  expect_result(out, 7);
}

struct Ranks {
  int *input[2], *partial[2], *flags[2];
};

template <bool is_fenced>
__device__ void meet_peer(const Ranks& ranks, int rank, int flag, int step) {
  if (threadIdx.x == 0 && is_fenced) {
    FarFlag(ranks.flags[1 - rank][flag]).store(step, kRelease);
    while (FarFlag(ranks.flags[rank][flag]).load(kAcquire) < step) continue;
  } else if (threadIdx.x == 0) {
    *(volatile int*)&ranks.flags[1 - rank][flag] = step;
    while (*(volatile int*)&ranks.flags[rank][flag] < step) continue;
  }
  __syncthreads();
}

// The first meeting covers only earlier launches, so it needs no fence.
template <bool is_fenced>
__global__ void reduce_in_two_stages(int* out, Ranks ranks, int rank, int step) {
  const int t = threadIdx.x, own = 32 * rank + t;
  meet_peer<false>(ranks, rank, 0, step);
  ranks.partial[rank][t] = ranks.input[0][own] + ranks.input[1][own];
  __syncthreads();
  meet_peer<is_fenced>(ranks, rank, 1, step);
  for (int from : {0, 1}) out[32 * from + t] = ranks.partial[from][t];
}

Ranks two_ranks(int** out) {
  Ranks ranks;
  for (int rank : {0, 1}) {
    OK(cudaSetDevice(rank)), OK(cudaDeviceEnablePeerAccess(1 - rank, 0));
    ranks.input[rank] = zeros(), ranks.partial[rank] = zeros(), ranks.flags[rank] = zeros();
    out[rank] = zeros();
  }
  return ranks;
}

SCENARIO(only_the_first_meeting_of_ranks_may_lack_fences) {
  int* out[2];
  const Ranks ranks = two_ranks(out);
  for (int step = 1; step <= 3; ++step) {
    for (int rank : {0, 1}) {
      OK(cudaSetDevice(rank));
      fill<<<1, 64>>>(ranks.input[rank], 10 * step + rank);
      reduce_in_two_stages<!faulty><<<1, 32>>>(out[rank], ranks, rank, step);
    }
  }
  expect_result(out[0], 61);
}

__global__ void serve_requests(int* out, const int* request, volatile int* flags, int rounds) {
  for (int round = 1; round <= rounds; ++round) {
    while (threadIdx.x == 0 && flags[0] < round) continue;
    if (!faulty) __threadfence();
    __syncthreads();
    out[threadIdx.x] += request[threadIdx.x];
    __syncthreads();
    if (threadIdx.x == 0) __threadfence(), flags[1] = round;
  }
}

__global__ void post_request(volatile int* flags, int round) {
  flags[0] = round;
  while (flags[1] < round) continue;
}

// The second request may come from the cache, which still holds the first.
SCENARIO(resident_kernel_reads_a_buffer_again) {
  int *const out = zeros(), *const request = zeros(), *const flags = zeros();
  const cudaStream_t server = new_stream(), client = new_stream();
  serve_requests<<<1, 32, 0, server>>>(out, request, flags, 2);
  for (int round : {1, 2}) {
    fill<<<1, 32, 0, client>>>(request, round);
    post_request<<<1, 1, 0, client>>>(flags, round);
  }
  expect_result(out, 3);
}

SCENARIO(pool_memory_freed_without_a_wait) {
  int *const out = zeros(), *scratch;
  const cudaStream_t stream = new_stream();
  OK(cudaMallocAsync(&scratch, 128, stream));
  fill<<<1, 32, 0, stream>>>(scratch, 2);
  add<<<1, 32, 0, stream>>>(out, scratch);
  if (!faulty) OK(cudaStreamSynchronize(stream));
  OK(cudaFree(scratch));
  expect_result(out, 2);
}

__global__ void reduce_in_one_stage(int* out, Ranks ranks, int rank, int step) {
  meet_peer<false>(ranks, rank, 0, step);
  out[threadIdx.x] = ranks.input[0][threadIdx.x] + ranks.input[1][threadIdx.x];
  __syncthreads();
  if (!faulty) meet_peer<false>(ranks, rank, 1, step);
}

// The peer's kernel has run by then, but only the second meeting says so.
SCENARIO(input_refilled_after_a_wait_for_one_rank) {
  int* out[2];
  const Ranks ranks = two_ranks(out);
  for (int rank : {1, 0}) {
    OK(cudaSetDevice(rank));
    reduce_in_one_stage<<<1, 32>>>(out[rank], ranks, rank, 1);
  }
  OK(cudaDeviceSynchronize());
  fill<<<1, 32>>>(ranks.input[0], 7);
  expect_result(out[1], 0);
}

// Each way to wait for the peer counts, though its kernel has run already.
SCENARIO(result_of_a_peer_used_without_a_wait) {
  int* out[2];
  const Ranks ranks = two_ranks(out);
  for (int step = 1; step <= 4; ++step) {
    cudaEvent_t event;
    for (int rank : {1, 0}) {
      OK(cudaSetDevice(rank));
      fill<<<1, 32>>>(ranks.input[rank], step);
      reduce_in_two_stages<true><<<1, 32>>>(out[rank], ranks, rank, step);
      if (rank) event = recorded(nullptr);
    }
    OK(cudaDeviceSynchronize());
    if (step == 1) OK(cudaEventSynchronize(event));
    if (step == 2) OK(cudaStreamWaitEvent(nullptr, event));
    if (step == 3) OK(cudaSetDevice(1)), fetch(out[1]), OK(cudaSetDevice(0));
    while (step == 4 && !faulty && cudaEventQuery(event)) continue;
    add<<<1, 32>>>(out[0], out[1]);
  }
  expect_result(out[0], 16);
}
