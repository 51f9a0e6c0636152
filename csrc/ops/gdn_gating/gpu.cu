#include "gpu/activate.h"
#include "gpu/any_row.h"
#include "gpu/sweep.h"
#include "ops/gdn_gating/params.h"

namespace kp::gpu {

__global__ __launch_bounds__(kSweepThreads) void gate_heads(const GdnGatingParams p) {
  for (const int64_t head : along_x(p.heads)) {
    const float rate = -expf(read_element(p.a_log + head)), bias = read_element(p.dt_bias + head);
    for (const int64_t row : along_y(p.rows)) {
      const float x = read_element(p.a[row] + head) + bias, scaled = x * p.beta;
      const float softplus = (most(scaled, 0.0f) + log1pf(expf(-fabsf(scaled)))) / p.beta;
      write_element(p.g + (row * p.heads + head), rate * (scaled > p.threshold ? x : softplus));
      write_element(p.strength + (row * p.heads + head),
                    fast_sigmoid(read_element(p.b[row] + head)));
    }
  }
}

}  // namespace kp::gpu

// A thread takes several rows, which repays its loads of the head's constants.
void kp::gdn_gating(const GdnGatingParams& p, const Context& context) {
  using namespace gpu;
  Launcher("fused_gdn_gating", context)(gate_heads, sweep(p.heads, divide_up(p.rows, 16)), p);
}
