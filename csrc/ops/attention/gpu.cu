// Chooses an attention kernel, and merges its splits in a fixed order.
#include "gpu/team.h"
#include "ops/attention/gpu/columns.h"
#include "ops/attention/gpu/kernels.h"
#include "ops/attention/gpu/work.h"

namespace kp::gpu {

constexpr int kSplitsAhead = 8;

// A block takes row y of tile x. A thread reads one split's state, and then sums a few columns.
template <typename T>
__global__ __launch_bounds__(kMostSplits) void merge_splits(const Plan p) {
  __shared__ float weights[kMostSplits];
  __shared__ Pack<float> sums[2][kMostSplits];
  Work work;
  work.find_rows(p, blockIdx.x);
  const Row row = work.row(blockIdx.y);
  const int64_t partial = row.partial(p);
  // Threads that the columns leave over share the splits.
  const int own = threadIdx.x, packs = p.value_size / 8,
            shares = least(kMostSplits / packs, p.splits);
  const int share = own / packs < shares ? own / packs : p.splits;
  const float* const values = p.partial_values + partial * p.value_size + own % packs * 8;
  follow_earlier_launch();
  if (static_cast<int>(blockIdx.y) >= work.rows) return;

  Pack<float> ahead[kSplitsAhead][2];
  const auto fetch = [&](int turn, int split) {
    const float* from = values + split * p.value_size;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      ahead[turn][half] =
          split < p.splits ? Pack<float>::load<true>(from + 4 * half) : Pack<float>{};
    }
  };
  const Softmax part = own < p.splits ? p.partial_states[partial + own] : Softmax::of_nothing();
#pragma unroll
  for (int turn = 0; turn < kSplitsAhead; ++turn) fetch(turn, share + turn * shares);
  Softmax whole{block_reduce(part.max, Max{}, -kInfinity), 0};
  weights[own] = whole.weight(part.max, p.factors.gain);
  whole.sum = block_reduce(part.sum * weights[own], Sum{}, 0.0f);
  const float factor = row.finish(p, whole, own == 0);

  float sum[8] = {};
  for (int first = share; first < p.splits; first += kSplitsAhead * shares) {
#pragma unroll
    for (int turn = 0; turn < kSplitsAhead; ++turn) {
      const int split = first + turn * shares;
      const float weight = split < p.splits ? weights[split] : 0;
#pragma unroll
      for (int i = 0; i < 8; ++i) sum[i] = fmaf(ahead[turn][i / 4][i % 4], weight, sum[i]);
      fetch(turn, split + kSplitsAhead * shares);
    }
  }
  add_shares(sum, sums, packs, shares);
  if (own < packs) store_scaled(row.in<T>(p.out) + own * 8, sum, factor, p.out_aligned);
}

AttentionKernel fastest_attention(const AttentionParams& p) {
  AttentionKernel kernel{};
#ifdef KP_HOPPER
  if (kernel = warpgroup_attention(p); kernel.threads) return kernel;
#endif
#ifdef KP_MATRIX
  if (p.dtype == Float::fp16) kernel = tiled_attention<Half>(p);
  if (p.dtype == Float::bf16) kernel = tiled_attention<BFloat>(p);
#endif
  return kernel.threads ? kernel : plain_attention(p);
}

}  // namespace kp::gpu

int64_t kp::attention_scratch_bytes(const AttentionParams& p) {
  using namespace gpu;
  const AttentionKernel fastest = fastest_attention(p), plain = plain_attention(p);
  return most(Plan(p, fastest.tile_rows, fastest.resident).scratch_bytes(),
              Plan(p, plain.tile_rows, plain.resident).scratch_bytes());
}

void kp::attention(const AttentionParams& p, const Context& context) {
  using namespace gpu;
  const Launcher launch(p.is_paged() ? "paged_attention" : "attention", context);
  AttentionKernel kernel = fastest_attention(p);
  if (kernel.shared_bytes > 0 && kernel.shared_bytes > launch.shared_bytes()) {
    kernel = plain_attention(p);
  }
  const Plan plan(p, kernel.tile_rows, kernel.resident, context.scratch);
  const int64_t blocks = plan.items() * plan.splits;
  const Geometry geometry{1, dim3(kernel.threads), kernel.shared_bytes};
  kernel.start ? kernel.start(plan, launch, blocks, geometry)
               : plan.run(launch, kernel.function, blocks, geometry);
  if (plan.splits == 1) return;

  const dim3 grid(plan.items(), least<int64_t>(plan.most_rows(), plan.tile_rows));
  with_type(p.dtype, [&](auto type) {
    launch(merge_splits<decltype(type)>, following({grid, kMostSplits}), plan);
  });
}
