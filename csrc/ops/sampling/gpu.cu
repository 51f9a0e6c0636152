#include "ops/sampling/gpu/row_sampler.h"

namespace kp::gpu {

__global__ __launch_bounds__(kTeam) void sample_short_rows(const SamplingPlan p) {
  for (int64_t row = blockIdx.x; row < p.rows; row += gridDim.x)
    RowSampler<kTeam>(p, row, 0).run_short_row();
}

__global__ KP_BOUNDS(Passes::kThreads, 3) void sample_rows(const SamplingPlan p) {
  for (int64_t row = blockIdx.x; row < p.rows; row += gridDim.x)
    RowSampler<Passes::kThreads>(p, row, 0).run_all_passes();
}

__global__ __launch_bounds__(Passes::kThreads) void pass_over_parts(const SamplingPlan p) {
  follow_earlier_launch();
  RowSampler<Passes::kThreads>(p, blockIdx.y, blockIdx.x).run_one_pass();
}

__global__ __launch_bounds__(Passes::kThreads) void shortlist_rows(const SamplingPlan p) {
  follow_earlier_launch();
  RowSampler<Passes::kThreads>(p, blockIdx.y, 0).run_shortlist();
}

}  // namespace kp::gpu

int64_t kp::sampling_scratch_bytes(const SamplingParams& p) {
  Arena arena;
  gpu::SamplingPlan(p, arena);
  return arena.used();
}

void kp::sampling(const SamplingParams& p, const Context& context) {
  using namespace gpu;
  const Launcher launch(p.op, context);
  Arena arena(context.scratch);
  SamplingPlan plan(p, arena);
  if (p.width <= Shortlist<kTeam>::kMost)
    return launch(sample_short_rows, {blocks_for(p.rows, 1), kTeam}, plan);
  if (plan.parts == 1) return launch(sample_rows, {blocks_for(p.rows, 1), Passes::kThreads}, plan);
  for (; plan.pass <= Passes::kEnds;
       plan.last_pass = plan.pass, plan.pass = Passes::after(plan.pass, p)) {
    const bool lists = plan.pass == Passes::kShortlists,
               draws = plan.pass == Passes::kEnds && p.ids;
    const Geometry geometry{dim3(lists || draws ? 1 : plan.parts, p.rows), Passes::kThreads};
    launch(lists ? shortlist_rows : pass_over_parts,
           plan.pass == Passes::kFindsTop ? geometry : following(geometry), plan);
  }
}
