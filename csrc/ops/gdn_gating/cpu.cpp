#include "cpu/dispatch.h"
#include "cpu/simd/activate.h"
#include "cpu/simd/any_row.h"
#include "cpu/threads.h"
#include "ops/gdn_gating/params.h"

namespace kp::cpu::KP_ISA {
namespace {

// log(1 + e^x) = max(x, 0) + 2 atanh(s), where s = e / (2 + e) is at most 1/3 for e = e^-|x|.
KP_INLINE Floats softplus(Floats x) {
  const Floats e = exp2(abs(x) * -kLog2E), s = e / (2.0f + e);
  return max(Floats{}, x) + s * polynomial(s * s, 2.0f, 2.0f / 3, 2.0f / 5, 2.0f / 7, 2.0f / 9,
                                           2.0f / 11, 2.0f / 13, 2.0f / 15);
}

}  // namespace

void gdn_gating(const GdnGatingParams& p, const Context&) {
  const auto decay = [&](Floats a, Floats bias, Floats a_log) {
    const Floats x = a + bias, scaled = x * p.beta;
    return -exp2(a_log * kLog2E) * (scaled > p.threshold ? x : softplus(scaled) / p.beta);
  };
  parallel_ranges(p.rows, 32 * p.heads, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      for_blocks(p.heads, [&](int64_t i, auto span) {
        const int64_t at = row * p.heads + i;
        const Block a = load(p.a[row] + i, span), bias = load(p.dt_bias + i, span);
        store(p.g + at, map(decay, a, bias, load(p.a_log + i, span)), span);
        store(p.strength + at, map(sigmoid, load(p.b[row] + i, span)), span);
      });
    }
  });
}

}  // namespace kp::cpu::KP_ISA

KP_CPU_DISPATCH(gdn_gating)
