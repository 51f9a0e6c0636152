// Finds each group's tiles, and chooses a kernel for them. The one here needs no matrix
// instructions.
#include "gpu/team.h"
#include "ops/products/gpu/tile.h"

namespace kp::gpu {

constexpr int kPlainThreads = 256, kTokensAtOnce = 4;

__global__ __launch_bounds__(kTeam) void find_tiles(const ProductPlan p) {
  int tokens = 0, tiles = 0;
  for (int64_t first = -p.first_group; first <= p.groups; first += kTeam) {
    const int64_t group = first + threadIdx.x;
    int64_t end = group < p.groups ? least(most<int64_t>(p.count(group), 0), p.m) : 0;
#pragma unroll
    for (int distance = 1; distance < kTeam; distance *= 2) {
      const int earlier = shuffle_up(static_cast<int>(end), distance);
      end = least(end + (static_cast<int>(threadIdx.x) >= distance ? earlier : 0), p.m);
    }
    const int own_end = least(end + tokens, p.m), before = shuffle_up(own_end, 1);
    const int start = threadIdx.x ? before : tokens;
    const int own_tiles = group >= 0 ? divide_up(own_end - start, kTileTokens) : 0;
    const int tiles_end = tiles + team_running_sum(own_tiles);
    if (group >= 0 && group <= p.groups) {
      p.first_tokens[group] = start, p.first_tiles[group] = tiles_end - own_tiles;
    }
    tokens = shuffle(own_end, kTeam - 1), tiles = shuffle(tiles_end, kTeam - 1);
  }
}

KP_DEVICE Eight load_any(AnyRow from, int64_t left) {
  return from.type == Float::fp8 ? load_fp8(from.data, left) : load(from, left);
}

KP_DEVICE Eight load_weights(const Weights& w, int64_t group, int64_t row, int64_t at,
                             int64_t left) {
  char* const from = const_cast<char*>(w.at(group, row));
  if (!w.exponents) return load_any(AnyRow{w.type, from} + at, left);
  const float power = power_of(w.exponents_at(group, row)[at / kMxBlock]);
  return Eight::of([&](int i) {
    return Half::low(small_halves_of_fp4(from[at / 2 + i / 2] >> i % 2 * 4)) * 0x1p14f * power;
  });
}

// A team takes a row of the weights, and a few tokens at a time.
__global__ __launch_bounds__(kPlainThreads) void multiply_plainly(const ProductPlan p) {
  __shared__ __align__(16) TileSums sums;
  const int lane = threadIdx.x % kTeam;
  for_tiles(p, [&](const ProductTile& tile) {
#pragma unroll 1
    for (int sum = threadIdx.x / kTeam; sum < kTileRows; sum += kPlainThreads / kTeam) {
      const int64_t row = tile.weight_row(p, sum);
      if (row < 0) sums[lane][sum] = sums[lane + kTeam][sum] = 0;
#pragma unroll 1
      for (int first = 0; row >= 0 && first < tile.tokens; first += kTokensAtOnce) {
        float totals[kTokensAtOnce] = {};
#pragma unroll 1
        for (int64_t at = 8 * lane; at < p.k; at += 8 * kTeam) {
          const Eight w = load_weights(p.b, tile.group, row, at, p.k - at);
          const float of_row = p.b.scales.at(tile.group, row, at / kScaledBlock);
#pragma unroll
          for (int t = 0; t < kTokensAtOnce; ++t) {
            if (first + t >= tile.tokens) break;
            const int64_t token = tile.first_token + first + t;
            const Eight x = load_any(p.input(token) + at, p.k - at);
            float part = 0;
#pragma unroll
            for (int i = 0; i < 8; ++i) part = fmaf(w[i], x[i], part);
            totals[t] = fmaf(part, of_row * p.a_scales.at(0, token, at / kScaledBlock), totals[t]);
          }
        }
#pragma unroll
        for (int t = 0; t < kTokensAtOnce; ++t) {
          const float total = team_reduce(totals[t], Sum{});
          if (lane == 0) sums[first + t][sum] = total;
        }
      }
    }
    __syncthreads();
    tile.finish(p, sums);
  });
}

__global__ __launch_bounds__(kSweepThreads) void sum_rows_of_experts(const SumExpertsParams p) {
  for (const int64_t token : along_y(p.tokens)) {
    for (const int64_t part : along_x(divide_up(p.width, 8))) {
      const int64_t column = 8 * part, left = p.width - column;
      Eight sum{};
#pragma unroll 2
      for (int64_t j = 0, entry = token * p.topk; j < p.topk; ++j, ++entry) {
        if (!p.is_local(entry)) continue;
        const Eight x = load(p.rows + (p.places[entry] * p.width + column), left);
        const float weight = read_element(p.weights[token] + j);
        sum = Eight::of([&](int i) { return fmaf(x[i], weight, sum[i]); });
      }
      store(p.out[token] + column, sum, left);
    }
  }
}

}  // namespace kp::gpu

int64_t kp::group_gemm_scratch_bytes(const GroupGemmParams& p) {
  return 2 * (p.groups + 1) * sizeof(int);
}

void kp::group_gemm(const GroupGemmParams& p, const Context& context) {
  using namespace gpu;
  const Launcher launch(p.op, context);
  int* const ends = static_cast<int*>(context.scratch);
  const ProductPlan plan{p, p.counts ? ends : nullptr, p.counts ? ends + p.groups + 1 : nullptr};
  if (p.counts) launch(find_tiles, {1, kTeam}, plan);
#ifdef KP_HOPPER
  if (hopper_product(launch, plan)) return;
#endif
  ProductKernel kernel = multiply_plainly;
  unsigned threads = kPlainThreads;
#ifdef KP_MATRIX
  if (p.a.type != Float::fp32) kernel = matrix_product(p, threads);
#endif
  const int64_t tiles = least(p.m, p.m / kTileTokens + p.groups);
  launch(kernel, {{blocks_for(p.n, plan.columns_of_tile()), blocks_for(tiles, 1)}, threads}, plan);
}

void kp::sum_experts(const SumExpertsParams& p, const Context& context) {
  using namespace gpu;
  Launcher("fused_experts", context)(sum_rows_of_experts, sweep(divide_up(p.width, 8), p.tokens),
                                     p);
}
