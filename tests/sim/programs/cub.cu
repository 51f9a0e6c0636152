// Runs one of CUB's algorithms: `cub NAME INPUT OUTPUT`, on files of 32-bit words.
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_reduce.cuh>
#include <cub/device/device_scan.cuh>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "expect.h"

constexpr int kThreads = 128, kItems = 4, kTile = kThreads * kItems;

// One sum for each tile of kThreads. The last may be partial.
template <cub::BlockReduceAlgorithm algorithm>
__global__ void block_reduce(const int* in, int* out, int count) {
  using Reduce = cub::BlockReduce<int, kThreads, algorithm>;
  __shared__ typename Reduce::TempStorage storage;
  const int first = blockIdx.x * kThreads, valid = min(kThreads, count - first);
  int value;
  if (threadIdx.x < valid) value = in[first + threadIdx.x];
  const int sum = Reduce(storage).Sum(value, valid);
  if (threadIdx.x == 0) out[blockIdx.x] = sum;
}

template <cub::BlockScanAlgorithm algorithm>
__global__ void block_scan(const int* in, int* out) {
  using Scan = cub::BlockScan<int, kThreads, algorithm>;
  __shared__ typename Scan::TempStorage storage;
  const int first = blockIdx.x * kTile + threadIdx.x * kItems;
  int items[kItems];
  for (int item = 0; item < kItems; ++item) items[item] = in[first + item];
  Scan(storage).ExclusiveSum(items, items);
  for (int item = 0; item < kItems; ++item) out[first + item] = items[item];
}

__global__ void block_sort(const int* in, int* out) {
  using Sort = cub::BlockRadixSort<int, kThreads, kItems>;
  __shared__ Sort::TempStorage storage;
  const int first = blockIdx.x * kTile + threadIdx.x * kItems;
  int items[kItems];
  for (int item = 0; item < kItems; ++item) items[item] = in[first + item];
  Sort(storage).Sort(items);
  for (int item = 0; item < kItems; ++item) out[first + item] = items[item];
}

template <class Algorithm>
void with_scratch(Algorithm algorithm) {
  size_t bytes = 0;
  OK(algorithm(nullptr, bytes));
  OK(algorithm(device_array<char>(bytes), bytes));
}

// Returns the number of results.
int run(const std::string& name, int* in, int* out, int count) {
  const int partial_tiles = (count + kThreads - 1) / kThreads;
  if (name == "block_reduce") {
    block_reduce<cub::BLOCK_REDUCE_WARP_REDUCTIONS><<<partial_tiles, kThreads>>>(in, out, count);
    return partial_tiles;
  } else if (name == "block_reduce_raking") {
    block_reduce<cub::BLOCK_REDUCE_RAKING><<<partial_tiles, kThreads>>>(in, out, count);
    return partial_tiles;
  } else if (name == "block_scan") {
    block_scan<cub::BLOCK_SCAN_WARP_SCANS><<<count / kTile, kThreads>>>(in, out);
  } else if (name == "block_scan_raking") {
    block_scan<cub::BLOCK_SCAN_RAKING><<<count / kTile, kThreads>>>(in, out);
  } else if (name == "block_sort") {
    block_sort<<<count / kTile, kThreads>>>(in, out);
  } else if (name == "device_reduce") {
    with_scratch([&](void* scratch, size_t& bytes) {
      return cub::DeviceReduce::Sum(scratch, bytes, (float*)in, (float*)out, count);
    });
    return 1;
  } else if (name == "device_scan") {
    with_scratch([&](void* scratch, size_t& bytes) {
      return cub::DeviceScan::InclusiveSum(scratch, bytes, in, out, count);
    });
  } else {
    // The first half are the keys, and the second their values.
    EXPECT(name == "device_sort");
    const int pairs = count / 2;
    with_scratch([&](void* scratch, size_t& bytes) {
      return cub::DeviceRadixSort::SortPairs(scratch, bytes, in, out, in + pairs, out + pairs,
                                             pairs);
    });
  }
  return count;
}

int main(int, char** argv) {
  const size_t bytes = std::filesystem::file_size(argv[2]), count = bytes / sizeof(int);
  std::vector<char> data(bytes);
  std::ifstream(argv[2], std::ios::binary).read(data.data(), bytes);
  int *in = device_array<int>(count), *out = device_array<int>(count);
  OK(cudaMemcpy(in, data.data(), bytes, cudaMemcpyHostToDevice));
  const size_t result_bytes = run(argv[1], in, out, count) * sizeof(int);
  OK(cudaGetLastError());
  OK(cudaMemcpy(data.data(), out, result_bytes, cudaMemcpyDeviceToHost));
  std::ofstream(argv[3], std::ios::binary).write(data.data(), result_bytes);
}
