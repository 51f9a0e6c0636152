// Mistakes that only an H100 allows. Each scenario makes one if there is a second argument, and
// otherwise checks its result. The line that the finding must name ends in the scenario's name.
#include <cooperative_groups.h>
#include <cuda.h>
#include <cudaTypedefs.h>

#include <cuda/ptx>
#include <numeric>
#include <vector>

#include "expect.h"

namespace ptx = cuda::ptx;
using cooperative_groups::this_cluster;

constexpr int kThreads = 128, kCount = 4 * kThreads, kTileBytes = kThreads * sizeof(int);
bool faulty;

int* counting() {
  int* values;
  OK(cudaMallocManaged(&values, kCount * sizeof(int)));
  std::iota(values, values + kCount, 0);
  return values;
}

template <class Kernel, class... More>
int* run(Kernel kernel, int blocks, More... more) {
  int* const values = counting();
  kernel<<<blocks, kThreads>>>(values, faulty, more...);
  OK(cudaDeviceSynchronize());
  return values;
}

__device__ void set_up(uint64_t* barrier) {
  if (threadIdx.x == 0) ptx::mbarrier_init(barrier, 1);
  __syncthreads();
}

__device__ void expect_bytes(uint64_t* barrier, uint32_t bytes) {
  ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, barrier,
                                 bytes);
}

__device__ void fetch(int* tile, const int* from, uint64_t* barrier) {
  ptx::cp_async_bulk(ptx::space_cluster, ptx::space_global, tile, from, +kTileBytes, barrier);
}

#define AWAIT(barrier, parity) while (!ptx::mbarrier_try_wait_parity(barrier, parity))

// Adds 16 products to each of a thread's four sums.
__device__ void start_product(float (&sums)[4], const uint16_t* tile) {
  const uint64_t described = __cvta_generic_to_shared(tile) >> 4 | 8ull << 16 | 16ull << 32;
  asm volatile("wgmma.fence.sync.aligned;");
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0,%1,%2,%3}, %4, %4, 1, 1, 1, 0, 0;"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "l"(described)
      : "memory");
  asm volatile("wgmma.commit_group.sync.aligned;");
}

template <int kInFlight>
__device__ void await_products(float (&sums)[4]) {
  asm volatile("wgmma.wait_group.sync.aligned %4;"
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
               : "n"(kInFlight)
               : "memory");
}

enum class Slip { Fence, Sums, Operand };

__global__ void square_ones(int* out, bool faulty, Slip slip) {
  __shared__ alignas(128) uint16_t tile[64 * 16];
  float first[4] = {}, second[4] = {};
  for (int at = threadIdx.x; at < 64 * 16; at += kThreads) tile[at] = 0x3C00;  // no_proxy_fence
  if (!faulty || slip != Slip::Fence) ptx::fence_proxy_async();
  __syncthreads();
  start_product(first, tile), start_product(second, tile);
  await_products<1>(first);
  out[threadIdx.x] = first[0];
  if (!faulty || slip == Slip::Fence) await_products<0>(second);
  __syncthreads();
  if (slip == Slip::Operand) tile[threadIdx.x] = 0;       // operand_changed_in_flight
  if (slip == Slip::Sums) out[threadIdx.x] += second[1];  // sums_used_in_flight
  await_products<0>(second);
}

SCENARIO(no_proxy_fence) { EXPECT(run(square_ones, 1, Slip::Fence)[77] == 16); }
SCENARIO(sums_used_in_flight) { EXPECT(run(square_ones, 1, Slip::Sums)[77] == 32); }
SCENARIO(operand_changed_in_flight) { EXPECT(run(square_ones, 1, Slip::Operand)[77] == 16); }

// It names its registers, as a compiler does those that a loop keeps from turn to turn.
__global__ void multiply_in_place(int* out, bool faulty, int changes_sums) {
  __shared__ alignas(128) uint16_t tile[8 * 16 * 2];
  tile[threadIdx.x] = tile[kThreads + threadIdx.x] = 0x3C00;
  ptx::fence_proxy_async();
  __syncthreads();
  const uint64_t described = __cvta_generic_to_shared(tile) >> 4 | 8ull << 16 | 16ull << 32;
  asm volatile(".reg .b32 a<4>, d<4>; .reg .pred waits, sums;");
  asm volatile("setp.eq.u32 waits, %0, 0; setp.ne.u32 sums, %1, 0;" ::"r"(+faulty),
               "r"(changes_sums));
  asm volatile("mov.b32 a0, 0x3C003C00; mov.b32 a1, a0; mov.b32 a2, a0; mov.b32 a3, a0;");
  asm volatile(
      "wgmma.fence.sync.aligned; wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16"
      " {d0, d1, d2, d3}, {a0, a1, a2, a3}, %0, 0, 1, 1, 0;"
      "wgmma.commit_group.sync.aligned; @waits wgmma.wait_group.sync.aligned 0;" ::"l"(described));
  asm volatile("@sums mov.b32 d3, 0;");   // sums_written_in_flight
  asm volatile("@!sums mov.b32 a2, 0;");  // factors_written_in_flight
  asm volatile("wgmma.wait_group.sync.aligned 0; cvt.rni.s32.f32 %0, d0;" : "=r"(out[threadIdx.x]));
}

SCENARIO(sums_written_in_flight) { EXPECT(run(multiply_in_place, 1, 1)[77] == 16); }
SCENARIO(factors_written_in_flight) { EXPECT(run(multiply_in_place, 1, 0)[77] == 16); }

enum class Left { Load, Store, Source };

__global__ void move_a_tile(int* values, bool faulty, Left left) {
  __shared__ alignas(16) int tile[kThreads], spare[kThreads];
  __shared__ uint64_t full;
  set_up(&full);
  if (threadIdx.x) return;
  expect_bytes(&full, kTileBytes), fetch(tile, values + kThreads, &full);
  if (faulty && left == Left::Source) values[kThreads] = 0;  // bulk_source_changed_in_flight
  AWAIT(&full, 0);
  values[kThreads] = 1;
  ptx::cp_async_bulk(  // exit_during_a_store
      ptx::space_global, ptx::space_shared, values, tile, +kTileBytes);
  ptx::cp_async_bulk_commit_group();
  if (!faulty || left != Left::Store) ptx::cp_async_bulk_wait_group_read(ptx::n32_t<0>());
  expect_bytes(&full, kTileBytes);
  ptx::cp_async_bulk(  // exit_during_a_load
      ptx::space_cluster, ptx::space_global, spare, values + 2 * kThreads, +kTileBytes, &full);
  if (!faulty || left != Left::Load) AWAIT(&full, 1);
}

SCENARIO(exit_during_a_load) { EXPECT(run(move_a_tile, 1, Left::Load)[5] == 133); }
SCENARIO(exit_during_a_store) { EXPECT(run(move_a_tile, 1, Left::Store)[5] == 133); }
SCENARIO(bulk_source_changed_in_flight) { EXPECT(run(move_a_tile, 1, Left::Source)[0] == 128); }

__global__ void add_two_tiles(int* values, bool faulty, int miscount) {
  __shared__ alignas(16) int tiles[2][kThreads];
  __shared__ uint64_t full;
  set_up(&full);
  if (threadIdx.x == 0) {
    expect_bytes(&full, (2 + faulty * miscount) * kTileBytes);
    fetch(tiles[0], values + kThreads, &full), fetch(tiles[1], values + 2 * kThreads, &full);
  }
  AWAIT(&full, 0);                                                      // too_many_bytes_expected
  values[threadIdx.x] = tiles[0][threadIdx.x] + tiles[1][threadIdx.x];  // too_few_bytes_expected
}

SCENARIO(too_many_bytes_expected) { EXPECT(run(add_two_tiles, 1, 1)[5] == 133 + 261); }
SCENARIO(too_few_bytes_expected) { EXPECT(run(add_two_tiles, 1, -1)[5] == 133 + 261); }

// The first warp fetches, once a lane of each other warp has said that it is done.
__global__ void add_through_one_stage(int* values, bool faulty) {
  __shared__ alignas(16) int tile[kThreads];
  __shared__ uint64_t full, empty;
  if (threadIdx.x == 0) ptx::mbarrier_init(&empty, faulty ? 2 : 3);
  set_up(&full);
  int total = 0;
  for (int step = 0; step < 2; ++step) {
    if (threadIdx.x == 0) {
      AWAIT(&empty, (step + 1) % 2);
      expect_bytes(&full, kTileBytes), fetch(tile, values + (step + 1) * kThreads, &full);
    } else if (threadIdx.x >= 32) {
      AWAIT(&full, step);
      total += tile[threadIdx.x];  // stage_refilled_too_soon
      __syncwarp();
      if (threadIdx.x % 32 == 0 && !(faulty && threadIdx.x == 32)) ptx::mbarrier_arrive(&empty);
    }
  }
  values[threadIdx.x] = total;
}

SCENARIO(stage_refilled_too_soon) { EXPECT(run(add_through_one_stage, 1)[40] == 168 + 296); }

__global__ void add_twice(int* values, bool faulty) {
  __shared__ alignas(16) int tile[kThreads];
  for (int step = 1; step <= 2; ++step) {
    tile[threadIdx.x] = 1000 * step;  // source_changed_in_flight
    ptx::fence_proxy_async();
    __syncthreads();
    if (threadIdx.x == 0) {
      ptx::cp_reduce_async_bulk(ptx::space_global, ptx::space_shared, ptx::op_add, values, tile,
                                +kTileBytes);
      ptx::cp_async_bulk_commit_group();
      if (!faulty || step == 2) ptx::cp_async_bulk_wait_group_read(ptx::n32_t<0>());
    }
    __syncthreads();
  }
}

SCENARIO(source_changed_in_flight) { EXPECT(run(add_twice, 2)[9] == 6009); }

__global__ __cluster_dims__(2) void swap_blocks(int* values, bool faulty, int missing) {
  __shared__ int own[kThreads];
  const int at = blockIdx.x * kThreads + threadIdx.x;
  const int* other = this_cluster().map_shared_rank(own, this_cluster().block_rank() ^ 1);
  own[threadIdx.x] = 0;
  this_cluster().sync();
  own[threadIdx.x] = values[at];
  if (!faulty || missing != 0) this_cluster().sync();
  values[at] = other[threadIdx.x];  // neighbour_read_too_soon, neighbour_has_exited
  if (!faulty || missing != 1) this_cluster().sync();
}

SCENARIO(neighbour_read_too_soon) { EXPECT(run(swap_blocks, 4, 0)[3] == 131); }
SCENARIO(neighbour_has_exited) { EXPECT(run(swap_blocks, 4, 1)[387] == 259); }

__global__ __cluster_dims__(2) void share_a_tile(int* values, bool faulty) {
  __shared__ alignas(16) int tile[kThreads];
  __shared__ uint64_t full;
  set_up(&full);
  tile[threadIdx.x] = 1000;
  if (!faulty) values[blockIdx.x * kThreads + threadIdx.x] = tile[threadIdx.x];
  this_cluster().sync();
  if (faulty)
    values[blockIdx.x * kThreads + threadIdx.x] =
        *(volatile int*)&tile[threadIdx.x];  // multicast_over_a_reader
  __syncthreads();
  if (threadIdx.x == 0) expect_bytes(&full, kTileBytes);
  if (threadIdx.x == 0 && blockIdx.x == 0) {
    ptx::cp_async_bulk(ptx::space_cluster, ptx::space_global, tile, values + 3 * kThreads,
                       +kTileBytes, &full, uint16_t{3});
  }
  AWAIT(&full, 0);
  values[blockIdx.x * kThreads + threadIdx.x] += tile[threadIdx.x];
  this_cluster().sync();
}

SCENARIO(multicast_over_a_reader) { EXPECT(run(share_a_tile, 2)[130] == 1386); }

__global__ __cluster_dims__(2) void send_pairs(int* values, bool faulty) {
  __shared__ int2 received[kThreads];
  __shared__ uint64_t full;
  set_up(&full);
  if (threadIdx.x == 0) expect_bytes(&full, sizeof received);
  this_cluster().sync();
  const int at = blockIdx.x * kThreads + threadIdx.x, other = blockIdx.x ^ 1;
  ptx::st_async(this_cluster().map_shared_rank(&received[threadIdx.x].x, other), {at, 1000},
                this_cluster().map_shared_rank(&full, other));
  if (!faulty) AWAIT(&full, 0);
  const int2 pair = received[threadIdx.x];  // message_not_awaited
  AWAIT(&full, 0);
  values[at] = pair.x + pair.y;
  this_cluster().sync();
}

SCENARIO(message_not_awaited) { EXPECT(run(send_pairs, 2)[130] == 1002); }

// The second block tells the first, whose barrier must be ready by then and still be there.
__global__ __cluster_dims__(2) void arrive_afar(int* values, bool faulty, int missing) {
  __shared__ uint64_t told;
  set_up(&told);
  if (!faulty || missing != 0) this_cluster().sync();
  uint64_t* const first = this_cluster().map_shared_rank(&told, 0);
  if (blockIdx.x == 1 && threadIdx.x == 0) {
    values[0] = __clusterDimIsSpecified() + 1000;
    ptx::mbarrier_arrive(  // arrival_before_the_barrier_is_ready, arrival_at_a_block_that_may_exit
        ptx::sem_release, ptx::scope_cluster, ptx::space_cluster, first);
  } else if (blockIdx.x == 0 && (!faulty || missing != 1)) {
    AWAIT(&told, 0);
    values[1 + threadIdx.x] = values[0];
  }
}

SCENARIO(arrival_before_the_barrier_is_ready) { EXPECT(run(arrive_afar, 2, 0)[9] == 1001); }
SCENARIO(arrival_at_a_block_that_may_exit) { EXPECT(run(arrive_afar, 2, 1)[9] == 1001); }

__global__ __cluster_dims__(2) void raise_flag_afar(int* values, bool faulty) {
  __shared__ int flag, message;
  if (threadIdx.x == 0) flag = message = 0;
  this_cluster().sync();
  if (threadIdx.x == 0 && blockIdx.x == 0) {
    *this_cluster().map_shared_rank(&message, 1) = 1000;  // flag_in_the_cluster_without_a_fence
    if (!faulty) __threadfence();
    atomicExch(this_cluster().map_shared_rank(&flag, 1), 1);
  } else if (threadIdx.x == 0) {
    while (!atomicAdd(&flag, 0));
    __threadfence();
    values[0] = message;
  }
  this_cluster().sync();
}

SCENARIO(flag_in_the_cluster_without_a_fence) { EXPECT(*run(raise_flag_afar, 2) == 1000); }

__global__ void produce(int* values) {
  cudaTriggerProgrammaticLaunchCompletion();
  values[threadIdx.x] = 1000;
}

__global__ void consume(int* values, bool faulty) {
  const int constant = values[2 * kThreads];
  if (!faulty) cudaGridDependencySynchronize();
  values[kThreads + threadIdx.x] = constant + values[threadIdx.x];  // grid_dependency_not_awaited
  cudaGridDependencySynchronize();
}

template <class... Kernels>
int* produce_for(Kernels... kernels) {
  int* const values = counting();
  cudaLaunchAttribute early{cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{1, kThreads, 0, nullptr, &early, 1};
  produce<<<1, kThreads>>>(values);
  for (const auto kernel : {kernels...}) OK(cudaLaunchKernelEx(&config, kernel, values, faulty));
  OK(cudaDeviceSynchronize());
  return values;
}

SCENARIO(grid_dependency_not_awaited) { EXPECT(produce_for(consume)[kThreads] == 1256); }

// If it lets the next start before it waits, the one before it may still run then.
__global__ void stand_between(int*, bool faulty) {
  if (faulty) cudaTriggerProgrammaticLaunchCompletion();
  cudaGridDependencySynchronize();
  cudaTriggerProgrammaticLaunchCompletion();
}

__global__ void prefetch(int* values, bool) {
  values[kThreads + threadIdx.x] = values[threadIdx.x];  // third_launch_overtakes_the_first
  cudaGridDependencySynchronize();
}

SCENARIO(third_launch_overtakes_the_first) {
  EXPECT(produce_for(stand_between, prefetch)[kThreads] == 1000);
}

// The values are 32 rows of 16, and the tile of 8 rows hangs over the last corner.
__global__ void fetch_corner(int* out, bool faulty, const __grid_constant__ CUtensorMap map) {
  __shared__ alignas(128) int tile[kThreads];
  __shared__ uint64_t full;
  const CUtensorMap copy = map;
  set_up(&full);
  if (threadIdx.x == 0) {
    expect_bytes(&full, kTileBytes);
    const int corner[] = {4, 28};
    ptx::cp_async_bulk_tensor(  // map_on_the_stack
        ptx::space_cluster, ptx::space_global, tile, faulty ? &copy : &map, corner, &full);
  }
  AWAIT(&full, 0);
  out[threadIdx.x] = tile[threadIdx.x];
}

SCENARIO(map_on_the_stack) {
  PFN_cuTensorMapEncodeTiled_v12000 encode;
  OK(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", (void**)&encode, 12000, 0));
  CUtensorMap map;
  const auto describe = [&](cuuint64_t stride) {
    const cuuint64_t sizes[] = {16, 32};
    const cuuint32_t box[] = {16, 8}, steps[] = {1, 1};
    return encode(&map, CU_TENSOR_MAP_DATA_TYPE_INT32, 2, counting(), sizes, &stride, box, steps,
                  {}, {}, {}, {});
  };
  EXPECT(describe(72) == CUDA_ERROR_INVALID_VALUE && describe(64) == CUDA_SUCCESS);
  OK(cudaGetLastError());
  const int* const tile = run(fetch_corner, 1, map);
  for (int at = 0; at < kThreads; ++at)
    EXPECT(tile[at] == (at < 64 && at % 16 < 12 ? 452 + at : 0));
}

int main(int count, char** arguments) {
  faulty = count > 2;
  scenarios.at(arguments[1])();
}
