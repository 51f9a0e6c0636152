#include "gpu/activate.h"
#include "gpu/held_row.h"
#include "ops/norm_forms/params.h"

namespace kp::gpu {

// kHasOther: there is a residual or a gate.
template <typename A, bool kHasOther>
__global__ __launch_bounds__(kHoldingThreads) void normalise_groups(const NormFormParams p) {
  struct Fetched {
    typename A::Raw input, other;
  };
  const float scale = p.scale ? *p.scale : 1;
  const bool adds = kHasOther && p.residual, gates = kHasOther && !p.residual;
  for_held_rows(p.rows * p.groups, p.width, [&](int64_t group, int64_t width) {
    const int64_t row = p.groups > 1 ? group / p.groups : group;
    const int64_t first = (group - row * p.groups) * p.width;
    const AnyRow input = p.input[row] + first, out = p.out[row] + first;
    const AnyRow other = kHasOther ? (adds ? p.residual[row] : p.gate[row]) + first : input;
    const auto fetch = [&](int64_t column, int64_t left) {
      return Fetched{A::fetch(input, column, left), A::fetch(other, column, kHasOther ? left : 0)};
    };
    const auto values = [&](const Fetched& it) {
      const Eight x = A::widen(input.type, it.input);
      if (!adds && !(gates && p.gates_first)) return x;
      const Eight y = A::widen(other.type, it.other);
      if (gates) return Eight::of([&](int i) { return x[i] * silu(y[i]); });
      return Eight::of([&](int i) { return A::round_to(input.type, x[i] + y[i]); });
    };
    const HeldRow<A, Fetched, decltype(fetch)> held(width, fetch);

    const auto mean_of = [&](const auto& add) {
      return held.template reduce<float>(Sum{}, values, add) / static_cast<float>(p.width);
    };
    const float mean = p.centres ? mean_of(Sum{}) : 0;
    const auto add_square = [mean](float sum, float x) { return fmaf(x - mean, x - mean, sum); };
    const float inverse_root = rsqrtf(mean_of(add_square) + p.eps), last = 1 / scale;
    if (p.inverse_roots.data && width > 0 && threadIdx.x == 0) {
      *p.inverse_roots.at<float>(row) = inverse_root;
    }

    held.each([&](int64_t column, int64_t left, const Fetched& it) {
      const Eight weight = load<A>(p.weight, first + column, left);
      const Eight x = values(it);
      Eight bias = Eight::of([](int) { return -0.0f; });  // which changes no zero's sign
      if (p.bias) bias = load<A>(p.bias, first + column, left);
      if (adds) A::store(other, column, x, left);
      Eight y = Eight::of([&](int i) {
        const float normal = (x[i] - mean) * inverse_root;
        return fmaf(normal, weight[i] + p.weight_offset, bias[i]);
      });
      if (gates && !p.gates_first) {
        const Eight gate = A::widen(other.type, it.other);
        y = Eight::of([&](int i) { return y[i] * silu(gate[i]); });
      }
      A::store(out, column, Eight::of([&](int i) { return y[i] * last; }), left);
    });
  });
}

}  // namespace kp::gpu

void kp::norm_form(const NormFormParams& p, const Context& context) {
  using namespace gpu;
  const Float type = p.input.type;
  const bool is_packed =
      are_packed(type, p.width, p.out, p.input, p.residual, p.gate, p.weight, p.bias);
  with_access(type, is_packed, [&](auto access) {
    using A = decltype(access);
    Launcher(p.op, context)(
        p.residual || p.gate ? normalise_groups<A, true> : normalise_groups<A, false>,
        holding(p.rows * p.groups, p.width), p);
  });
}
