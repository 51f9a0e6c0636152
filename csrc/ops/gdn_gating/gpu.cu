#include "gpu/activate.h"
#include "gpu/any_row.h"
#include "gpu/sweep.h"
#include "ops/gdn_gating/params.h"

namespace kp::gpu {

__global__ __launch_bounds__(kSweepThreads) void gate_heads(const GdnGatingParams p) {
  for (const int64_t head : along_x(p.heads)) {
    const uint32_t a_log = fetch_element(p.a_log + head), bias = fetch_element(p.dt_bias + head);
    for (const int64_t row : along_y(p.rows)) {
      const uint32_t a = fetch_element(p.a[row] + head), b = fetch_element(p.b[row] + head);
      const float rate = -expf(widen(p.a_log.type, a_log));
      const float x = widen(p.a.type, a) + widen(p.dt_bias.type, bias), scaled = x * p.beta;
      const float softplus = (most(scaled, 0.0f) + log1pf(expf(-fabsf(scaled)))) / p.beta;
      write_element(p.g + (row * p.heads + head), rate * (scaled > p.threshold ? x : softplus));
      write_element(p.strength + (row * p.heads + head), fast_sigmoid(widen(p.b.type, b)));
    }
  }
}

}  // namespace kp::gpu

void kp::gdn_gating(const GdnGatingParams& p, const Context& context) {
  using namespace gpu;
  Launcher("fused_gdn_gating", context)(gate_heads, sweep(p.heads, p.rows), p);
}
