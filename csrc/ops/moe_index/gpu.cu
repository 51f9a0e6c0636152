// A stable counting sort. Each block counts one chunk of the entries; the counts become each
// chunk's first place for each expert; then each block places its entries in order.
#include "gpu/sweep.h"
#include "gpu/team.h"
#include "ops/moe_index/params.h"

namespace kp::gpu {

constexpr int kSortThreads = 256;

struct Sort : MoeComputeIndexParams {
  int chunks;
  int64_t chunk_size;
  int* counts;  // [experts, chunks]

  Sort(const MoeComputeIndexParams& p, void* scratch)
      : MoeComputeIndexParams(p), counts(static_cast<int*>(scratch)) {
    // One block sorts a decode step sooner than three launches could.
    constexpr int64_t kOneBlockEntries = 1024, kMostChunks = 512, kMostCounts = 1 << 22;
    const int64_t limit = least(kMostChunks, divide_up(kMostCounts, most(experts, 1)));
    chunks = entries <= kOneBlockEntries ? 1 : least(divide_up(entries, kSortThreads), limit);
    chunk_size = divide_up(entries, chunks * kSortThreads) * kSortThreads;
  }

  KP_DEVICE int64_t chunk_start() const { return blockIdx.x * chunk_size; }
  KP_DEVICE int64_t chunk_end() const {
    return least<int64_t>(chunk_start() + chunk_size, entries);
  }
  KP_DEVICE int& counter(int64_t expert) const { return counts[expert * chunks + blockIdx.x]; }

  // -1 for padding, and for an expert that does not exist.
  KP_DEVICE int expert_of(int64_t entry) const {
    const int64_t id = ids[entry];
    return id >= 0 && id < experts ? id : -1;
  }

  KP_DEVICE void count() const {
    for (int64_t expert = threadIdx.x; expert < experts; expert += kSortThreads)
      counter(expert) = 0;
    __syncthreads();
    for (int64_t entry = chunk_start() + threadIdx.x; entry < chunk_end(); entry += kSortThreads) {
      if (const int expert = expert_of(entry); expert >= 0) atomicAdd(&counter(expert), 1);
    }
  }

  // Adds the sizes of all earlier experts to this chunk's counters. Returns the sum of all.
  KP_DEVICE int find_places() const {
    int total = 0;
    for (int64_t first = 0; first < experts; first += kSortThreads) {
      const int64_t expert = first + threadIdx.x;
      const int size = expert < experts ? expert_sizes[expert] : 0;
      const RunningSum<int> sums = block_running_sum(size);
      if (size > 0) counter(expert) += total + sums.before;
      total += sums.total;
    }
    return total;
  }

  KP_DEVICE void place() const {
    __shared__ int4 in_tile[kSortThreads / 4];
    const int placed = find_places(), own = threadIdx.x;
    for (int64_t first = chunk_start(); first < chunk_end(); first += kSortThreads) {
      const int64_t entry = first + own;
      const int expert = entry < entries ? expert_of(entry) : -1;
      reinterpret_cast<int*>(in_tile)[own] = expert;
      __syncthreads();
      int place = -1;
      if (expert >= 0) {
        place = counter(expert);
        for (int other = 0; other < own; other += 4) {
          const int4 theirs = in_tile[other / 4];
          place += (theirs.x == expert) + (theirs.y == expert && other + 1 < own) +
                   (theirs.z == expert && other + 2 < own) +
                   (theirs.w == expert && other + 3 < own);
        }
        dst_src[place] = entry;
      }
      if (entry < entries) src_dst[entry] = place;
      if (entry < entries && entry >= placed) dst_src[entry] = -1;
      __syncthreads();
      if (expert >= 0) atomicAdd(&counter(expert), 1);
    }
  }
};

__global__ __launch_bounds__(kSortThreads) void sort_in_one_block(const Sort sort) {
  follow_earlier_launch();
  sort.count();
  __syncthreads();
  for (int64_t expert = threadIdx.x; expert < sort.experts; expert += kSortThreads) {
    sort.expert_sizes[expert] = sort.counter(expert);
    sort.counter(expert) = 0;
  }
  sort.place();
}

__global__ __launch_bounds__(kSortThreads) void count_chunks(const Sort sort) {
  follow_earlier_launch();
  sort.count();
}

// A team turns an expert's counts into the sums of those before them.
__global__ __launch_bounds__(kSortThreads) void sum_chunks(const Sort sort) {
  follow_earlier_launch();
  for (const int64_t expert : along_y(sort.experts)) {
    int* counts = sort.counts + expert * sort.chunks;
    int total = 0;
    for (int first = 0; first < sort.chunks; first += kTeam) {
      const int chunk = first + threadIdx.x;
      const int count = chunk < sort.chunks ? counts[chunk] : 0;
      const int running = team_running_sum(count);
      if (chunk < sort.chunks) counts[chunk] = total + running - count;
      total += shuffle(running, kTeam - 1);
    }
    if (threadIdx.x == 0) sort.expert_sizes[expert] = total;
  }
}

__global__ __launch_bounds__(kSortThreads) void place_chunks(const Sort sort) {
  follow_earlier_launch();
  sort.place();
}

}  // namespace kp::gpu

int64_t kp::moe_compute_index_scratch_bytes(const MoeComputeIndexParams& p) {
  return int64_t{sizeof(int)} * p.experts * gpu::Sort(p, nullptr).chunks;
}

void kp::moe_compute_index(const MoeComputeIndexParams& p, const Context& context) {
  using namespace gpu;
  const Launcher launch(p.op, context);
  const Sort sort(p, context.scratch);
  if (sort.chunks == 1) return launch(sort_in_one_block, {1, kSortThreads}, sort);
  launch(count_chunks, {dim3(sort.chunks), kSortThreads}, sort);
  launch(sum_chunks, following(sweep(kTeam, p.experts)), sort);
  launch(place_chunks, following({dim3(sort.chunks), kSortThreads}), sort);
}
