// Chooses a kernel for a product. The one here needs no matrix instructions.
#include "gpu/access.h"
#include "ops/products/gpu/tile.h"

namespace kp::gpu {

constexpr int kPlainThreads = 256, kTokensAtOnce = 4, kExpertsAtOnce = 8;
using PlainShape = TileShape<1>;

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
__global__ __launch_bounds__(kPlainThreads) void multiply_plainly(const GroupGemmParams p) {
  __shared__ __align__(16) PlainShape::Sums whole;
  auto& sums = whole[0];
  const int lane = threadIdx.x % kTeam;
  for_tiles<PlainShape>(p, [&](const auto& tile) {
#pragma unroll 1
    for (int sum = threadIdx.x / kTeam; sum < PlainShape::kRows; sum += kPlainThreads / kTeam) {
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
    tile.finish(p, whole);
  });
}

template <typename A>
__global__ __launch_bounds__(kSweepThreads) void sum_rows_of_experts(const SumExpertsParams p) {
  constexpr int kAtOnce = A::kIsPacked ? kExpertsAtOnce : 1;
  follow_earlier_launch();
  for (const int64_t token : along_y(p.tokens)) {
    for (const int64_t part : along_x(divide_up(p.width, 8))) {
      const int64_t column = 8 * part, left = p.width - column;
      const AnyRow weights = p.weights[token];
      Eight sum{};
      for (int64_t first = 0; first < p.topk; first += kAtOnce) {
        int64_t ids[kAtOnce] = {};
        int places[kAtOnce];
        uint32_t weight[kAtOnce];
        typename A::Raw rows[kAtOnce];
        const auto counts = [&](int j) { return first + j < p.topk && p.is_local_id(ids[j]); };
#pragma unroll
        for (int j = 0; j < kAtOnce; ++j) {
          const int64_t choice = least(first + j, p.topk - 1), entry = token * p.topk + choice;
          ids[j] = p.ids[entry], places[j] = p.places[entry],
          weight[j] = fetch_element(weights + choice);
        }
#pragma unroll
        for (int j = 0; j < kAtOnce; ++j) {
          rows[j] = A::fetch(p.rows, places[j] * p.width + column, counts(j) ? left : 0);
        }
#pragma unroll
        for (int j = 0; j < kAtOnce; ++j) {
          const Eight x = A::widen(p.rows.type, rows[j]);
          const float factor = counts(j) ? widen(weights.type, weight[j]) : 0;
          sum = Eight::of([&](int i) { return fmaf(x[i], factor, sum[i]); });
        }
      }
      A::store(p.out[token], column, sum, left);
    }
  }
}

}  // namespace kp::gpu

int64_t kp::group_gemm_scratch_bytes([[maybe_unused]] const GroupGemmParams& p) {
#ifdef KP_HOPPER
  return gpu::hopper_scratch_bytes(p);
#else
  return 0;
#endif
}

void kp::group_gemm(const GroupGemmParams& p, const Context& context) {
  using namespace gpu;
  const Launcher launch(p.op, context);
#ifdef KP_HOPPER
  if (hopper_product(launch, p, context.scratch)) return;
#endif
#ifdef KP_MATRIX
  if (matrix_product(launch, p)) return;
#endif
  launch(multiply_plainly, following({PlainShape::grid(p), kPlainThreads}), p);
}

void kp::sum_experts(const SumExpertsParams& p, const Context& context) {
  using namespace gpu;
  with_access(p.rows.type, are_packed(p.rows.type, p.width, p.rows, p.out), [&](auto access) {
    Launcher("fused_experts", context)(sum_rows_of_experts<decltype(access)>,
                                       following(sweep(divide_up(p.width, 8), p.tokens)), p);
  });
}
