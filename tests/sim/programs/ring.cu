// Sums tiles through a ring of four stages, as `ring AHEAD`: its copies run so many tiles ahead.
#include <cuda/ptx>

#include "expect.h"

namespace ptx = cuda::ptx;

constexpr int kThreads = 32, kStages = 4, kTiles = 12, kBlocks = 400;

__global__ void sum_tiles(int* sums, const int* values, int ahead) {
  __shared__ alignas(16) int tiles[kStages][kThreads];
  __shared__ uint64_t full[kStages];
  if (threadIdx.x < kStages) ptx::mbarrier_init(full + threadIdx.x, 1);
  int sum = 0;
  for (int tile = -ahead; tile < kTiles; ++tile) {
    __syncthreads();
    if (const int next = tile + ahead; threadIdx.x == 0 && next < kTiles) {
      uint64_t* const barrier = full + next % kStages;
      ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, barrier,
                                     sizeof *tiles);
      ptx::cp_async_bulk(ptx::space_cluster, ptx::space_global, tiles[next % kStages],
                         values + next * kThreads, sizeof *tiles, barrier);
    }
    __syncthreads();
    if (tile < 0) continue;
    while (!ptx::mbarrier_try_wait_parity(full + tile % kStages, tile / kStages % 2)) continue;
    sum += tiles[tile % kStages][threadIdx.x];
  }
  sums[blockIdx.x * kThreads + threadIdx.x] = sum;
}

int main(int, char** arguments) {
  int *values = device_array<int>(kTiles * kThreads), *sums = device_array<int>(kBlocks * kThreads);
  OK(cudaMemset(values, 1, kTiles * kThreads * sizeof(int)));
  sum_tiles<<<kBlocks, kThreads>>>(sums, values, std::atoi(arguments[1]));
  int last = 0;
  OK(cudaMemcpy(&last, sums + kBlocks * kThreads - 1, sizeof last, cudaMemcpyDefault));
  EXPECT(last == kTiles * 0x01010101);
}
