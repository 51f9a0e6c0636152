#include "gpu/activate.h"
#include "gpu/held_row.h"
#include "ops/norm_forms/params.h"

namespace kp::gpu {

__global__ __launch_bounds__(kHoldingThreads) void normalise_groups(const NormFormParams p) {
  const float last = p.scale ? 1 / *p.scale : 1;
  for_held_rows(p.rows * p.groups, p.width, [&](int64_t group, int64_t width) {
    const int64_t row = p.groups > 1 ? group / p.groups : group;
    const int64_t first = (group - row * p.groups) * p.width;
    const AnyRow input = p.input[row] + first, out = p.out[row] + first;
    const AnyRow other = (p.residual ? p.residual[row] : p.gate[row]) + first;
    const bool gates_first = p.gate && p.gates_first;
    const auto read = [&](int64_t column, int64_t left) {
      const Eight x = load(input + column, left);
      if (!p.residual && !gates_first) return x;
      const Eight y = load(other + column, left);
      if (gates_first) return Eight::of([&](int i) { return x[i] * silu(y[i]); });
      return Eight::of([&](int i) { return round_to(input.type, x[i] + y[i]); });
    };
    HeldRow<decltype(read)> held(width, read);

    const auto mean_of = [&](const auto& term) {
      return held.template reduce<float>(Sum{}, term) / static_cast<float>(p.width);
    };
    const float mean = p.centres ? mean_of([](float x) { return x; }) : 0;
    const float inverse_root =
        rsqrtf(mean_of([mean](float x) { return (x - mean) * (x - mean); }) + p.eps);
    if (p.inverse_roots.data && width > 0 && threadIdx.x == 0) {
      *p.inverse_roots.at<float>(row) = inverse_root;
    }

    held.each([&](int64_t column, int64_t left, const Eight& x) {
      if (p.residual) store(other + column, x, left);
      const Eight weight = load(p.weight + first + column, left);
      Eight y = Eight::of(
          [&](int i) { return (x[i] - mean) * inverse_root * (weight[i] + p.weight_offset); });
      if (p.bias) {
        const Eight bias = load(p.bias + first + column, left);
        y = Eight::of([&](int i) { return y[i] + bias[i]; });
      }
      if (p.gate && !gates_first) {
        const Eight gate = load(other + column, left);
        y = Eight::of([&](int i) { return y[i] * silu(gate[i]); });
      }
      store(out + column, Eight::of([&](int i) { return y[i] * last; }), left);
    });
  });
}

}  // namespace kp::gpu

void kp::norm_form(const NormFormParams& p, const Context& context) {
  gpu::Launcher(p.op, context)(gpu::normalise_groups, gpu::holding(p.rows * p.groups, p.width), p);
}
