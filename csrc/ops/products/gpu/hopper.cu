// The GEMM core takes dense rows and applies no activation. So an expert's tokens are gathered
// before it, and gated after it.
#ifdef KP_HOPPER
#include "core/arena.h"
#include "gpu/access.h"
#include "gpu/cuda/gemm.h"
#include "ops/products/gpu/tile.h"

namespace kp::gpu {

struct CorePlan : GroupGemmParams {
  int* ends;  // of the groups
  char *gathered, *ungated;

  CorePlan(const GroupGemmParams& p, Arena& arena)
      : GroupGemmParams(p),
        ends(arena.take<int>(groups)),
        gathered(arena.take<char>(gating ? m * row_bytes() : 0)),
        ungated(arena.take<char>(gating ? m * weight_rows() * 2 : 0)) {}

  KP_INLINE int64_t row_bytes() const { return k * size_of(a.type); }
  KP_INLINE int64_t weight_rows() const { return gating ? 2 * n : n; }
};

__global__ __launch_bounds__(kSweepThreads) void find_ends(const CorePlan p) {
  follow_earlier_launch();
  each_group(p, [&](int64_t group, int64_t, int64_t end) {
    if (group < p.groups) p.ends[group] = end;
    return false;
  });
}

__global__ __launch_bounds__(kSweepThreads) void gather_tokens(const CorePlan p) {
  follow_earlier_launch();
  const int64_t packs = p.row_bytes() / kPackBytes;
  for (const int64_t row : along_y(p.ends[p.groups - 1])) {
    const auto* from = reinterpret_cast<const uint4*>(p.input(row).data);
    for (const int64_t i : along_x(packs))
      reinterpret_cast<uint4*>(p.gathered)[row * packs + i] = from[i];
  }
}

template <typename T>
__global__ __launch_bounds__(kSweepThreads) void gate_products(const CorePlan p) {
  using A = PackedAccess<T>;
  follow_earlier_launch();
  for (const int64_t row : along_y(p.ends[p.groups - 1])) {
    const AnyRow from = AnyRow{p.out.type, p.ungated} + row * p.weight_rows();
    for (const int64_t eight : along_x(p.n / 8)) {
      const Eight gate = load<A>(from, p.gating.first_gate + 8 * eight, 8);
      const Eight up = load<A>(from, p.gating.first_up + 8 * eight, 8);
      const auto joined = [&](int i) { return gated(p.gating, 0, gate[i], up[i]); };
      A::store(p.out[row], 8 * eight, Eight::of(joined), 8);
    }
  }
}

// It does not look at addresses, which are not known when the scratch is measured.
static bool suits_core(const GroupGemmParams& p) {
  const Gating& how = p.gating;
  const bool is_plain = !p.b.exponents && p.a.type == p.b.type && p.a.type != Float::fp32 &&
                        !p.b.bias && p.first_group == 0 && size_of(p.out.type) == 2;
  const bool gates_halves =
      how.step == 1 && p.n % 8 == 0 && !how.alphas && !how.limits && !how.offsets;
  const bool fits = p.m >= kGroupRows * p.groups && p.k > 0 && (p.m | p.n | p.k) < INT32_MAX / 2;
  return is_plain && (how ? gates_halves : !p.sources) && fits;
}

int64_t hopper_scratch_bytes(const GroupGemmParams& p) {
  Arena arena;
  if (suits_core(p)) CorePlan(p, arena);
  return arena.used();
}

bool hopper_product(const Launcher& launch, const GroupGemmParams& given, void* scratch) {
  if (!suits_core(given)) return false;
  Arena arena(scratch);
  const CorePlan p(given, arena);
  const int64_t row_bytes = p.row_bytes(), blocks = divide_up(p.k, kScaledBlock);
  const bool is_dense = (p.gating || p.a.rows.stride[0] == row_bytes) && p.b.row == row_bytes &&
                        (p.groups == 1 || p.b.group == p.weight_rows() * row_bytes) &&
                        p.out.rows.stride[0] == 2 * p.n;
  if (!is_dense || !are_aligned(p.a.rows, p.out.rows, row_bytes)) return false;

  const BlockScales &of_a = p.a_scales, &of_b = p.b.scales;
  const GemmParams core{p.gating ? p.gathered : p.a.rows.data,
                        p.b.data,
                        p.gating ? p.ungated : p.out.rows.data,
                        static_cast<int>(p.m),
                        static_cast<int>(p.weight_rows()),
                        static_cast<int>(p.k),
                        static_cast<int>(p.groups),
                        p.counts ? p.ends : nullptr,
                        of_a.data,
                        of_b.data,
                        of_a.row == blocks};
  const bool has_blocks =
      ((of_a.row == blocks && of_a.block == 1) || (of_a.row == 1 && of_a.block == p.m)) &&
      of_b.row_shift && of_b.block == 1 && (of_b.row == blocks || p.n <= kScaledBlock) &&
      (p.groups == 1 || of_b.group == divide_up(p.n, kScaledBlock) * blocks);
  if (p.a.type == Float::fp8 && !has_blocks) return false;

  if (p.counts) launch(find_ends, following({1, kSweepThreads}), p);
  if (p.gating) launch(gather_tokens, following(sweep(row_bytes / kPackBytes, p.m)), p);
  const bool is_half = p.out.type == Float::fp16;
  const auto multiply = p.a.type == Float::fp8 ? is_half ? gemm<Float8, Half> : gemm<Float8, BFloat>
                        : is_half              ? gemm<Half, Half>
                                               : gemm<BFloat, BFloat>;
  if (!multiply(launch, core)) return false;
  if (p.gating) {
    launch(is_half ? gate_products<Half> : gate_products<BFloat>, following(sweep(p.n / 8, p.m)),
           p);
  }
  return true;
}

}  // namespace kp::gpu
#endif
