#ifdef KP_HOPPER
#include "gpu/cuda/gemm.h"
#include "ops/products/gpu/tile.h"

namespace kp::gpu {

struct GroupEnds : GroupGemmParams {
  int* ends;
};

__global__ __launch_bounds__(kSweepThreads) void find_ends(const GroupEnds p) {
  follow_earlier_launch();
  each_group(p, [&](int64_t group, int64_t, int64_t end) {
    if (group < p.groups) p.ends[group] = end;
    return false;
  });
}

bool hopper_product(const Launcher& launch, const GroupGemmParams& p, int* scratch) {
  const int64_t row_bytes = p.k * size_of(p.a.type), blocks = divide_up(p.k, kScaledBlock);
  const bool is_plain = !p.b.exponents && p.a.type == p.b.type && !p.b.bias && !p.gating &&
                        !p.sources && p.first_group == 0 && size_of(p.out.type) == 2;
  const bool is_dense = p.a.rows.stride[0] == row_bytes && p.b.row == row_bytes &&
                        (p.groups == 1 || p.b.group == p.n * row_bytes) &&
                        p.out.rows.stride[0] == 2 * p.n;
  const bool fits = p.m >= kGroupRows * p.groups && p.k > 0 && (p.m | p.n | p.k) < INT32_MAX / 2;
  if (!is_plain || !is_dense || !fits) return false;

  const BlockScales &of_a = p.a_scales, &of_b = p.b.scales;
  const GemmParams given{p.a.rows.data,
                         p.b.data,
                         p.out.rows.data,
                         static_cast<int>(p.m),
                         static_cast<int>(p.n),
                         static_cast<int>(p.k),
                         static_cast<int>(p.groups),
                         p.counts ? scratch : nullptr,
                         of_a.data,
                         of_b.data,
                         of_a.row == blocks};
  const bool has_blocks =
      ((of_a.row == blocks && of_a.block == 1) || (of_a.row == 1 && of_a.block == p.m)) &&
      of_b.row_shift && of_b.block == 1 && (of_b.row == blocks || p.n <= kScaledBlock) &&
      (p.groups == 1 || of_b.group == divide_up(p.n, kScaledBlock) * blocks);
  if (p.a.type == Float::fp32 || (p.a.type == Float::fp8 && !has_blocks)) return false;

  if (p.counts) launch(find_ends, following({1, kSweepThreads}), GroupEnds{p, scratch});
  if (p.a.type == Float::bf16) return gemm<BFloat, BFloat>(launch, given);
  if (p.a.type == Float::fp16) return gemm<Half, Half>(launch, given);
  return p.out.type == Float::bf16 ? gemm<Float8, BFloat>(launch, given)
                                   : gemm<Float8, Half>(launch, given);
}

}  // namespace kp::gpu
#endif
