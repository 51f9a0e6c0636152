#include "gpu/activate.h"
#include "gpu/any_row.h"
#include "gpu/sweep.h"
#include "ops/gates/params.h"

namespace kp::gpu {

__global__ __launch_bounds__(kSweepThreads) void gate_by_sigmoid(const AttentionGateParams p) {
  for (const int64_t row : along_y(p.rows)) {
    for (const int64_t part : along_x(divide_up(p.width, 8))) {
      const int64_t column = 8 * part, left = p.width - column;
      const Eight x = load(p.input[row] + column, left), gate = load(p.gate[row] + column, left);
      store(p.out[row] + column, Eight::of([&](int i) { return x[i] * fast_sigmoid(gate[i]); }),
            left);
    }
  }
}

// A thread takes four pairs, so that its neighbours' loads fill whole sectors.
__global__ __launch_bounds__(kSweepThreads) void gate_pairs(const SwigluoaiParams p) {
  for (const int64_t row : along_y(p.rows)) {
    for (const int64_t part : along_x(divide_up(p.width, 4))) {
      const int64_t left = p.width - 4 * part;
      const Eight x = load(p.input[row] + 8 * part, 2 * left);
      float y[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) y[i] = activate(p.how, x[2 * i], x[2 * i + 1]);
      store(p.out[row] + 4 * part, y, left);
    }
  }
}

}  // namespace kp::gpu

void kp::attention_gate(const AttentionGateParams& p, const Context& context) {
  using namespace gpu;
  Launcher("attention_gate", context)(gate_by_sigmoid, sweep(divide_up(p.width, 8), p.rows), p);
}

void kp::swigluoai_and_mul(const SwigluoaiParams& p, const Context& context) {
  using namespace gpu;
  Launcher("swigluoai_and_mul", context)(gate_pairs, sweep(divide_up(p.width, 4), p.rows), p);
}
