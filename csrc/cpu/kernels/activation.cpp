#include "core/activation.h"

#include <algorithm>

#include "cpu/dispatch.h"
#include "cpu/simd/block.h"
#include "cpu/simd/math.h"
#include "cpu/simd/output.h"
#include "cpu/threads.h"

namespace kp::cpu::KP_ISA {
namespace {

constexpr int64_t kPrefetchBytes = 1024;

template <Activation kActivation>
KP_INLINE Floats activate(Floats x) {
  if constexpr (kActivation == Activation::silu) {
    return x / (1.0f + exp2(x * -kLog2E));
  } else if constexpr (kActivation == Activation::gelu) {
    return x * normal_cdf(x);
  } else {
    // (1 + tanh z) / 2 = 1 / (1 + e^-2z), which neither cancels nor divides infinities.
    constexpr double kLinear = -2 * 0.7978845608028654 * 1.4426950408889634;
    return x / (1.0f + exp2(x * polynomial(x * x, float{kLinear}, float{kLinear * 0.044715})));
  }
}

template <typename T, Activation kActivation>
void gate_rows(const ActAndMulParams& p, int64_t begin, int64_t end) {
  const int64_t width = p.width, row_bytes = width * sizeof(T);
  const Output output(p.rows * row_bytes);
  for (int64_t row = begin; row < end; ++row) {
    const T* gate = p.input.at<T>(row);
    const T* up = gate + width;
    T* out = p.out.at<T>(row);
    const bool stream = output.streams(out, row_bytes);
    for_blocks(width, [&](int64_t i, auto span) {
      prefetch_block(gate + i, kPrefetchBytes);
      prefetch_block(up + i, kPrefetchBytes);
      const Block x = load(gate + i, span);
      const Block active = round_to<T>({activate<kActivation>(x.a), activate<kActivation>(x.b)});
      store(out + i, active * load(up + i, span), span, stream);
    });
  }
}

}  // namespace

void act_and_mul(const ActAndMulParams& p, const Context&) {
  parallel_ranges(p.rows, 3 * p.width * size_of(p.dtype), [&](int64_t begin, int64_t end) {
    with_type(p.dtype, [&](auto type) {
      using T = decltype(type);
      switch (p.activation) {
        case Activation::silu:
          return gate_rows<T, Activation::silu>(p, begin, end);
        case Activation::gelu:
          return gate_rows<T, Activation::gelu>(p, begin, end);
        case Activation::gelu_tanh:
          return gate_rows<T, Activation::gelu_tanh>(p, begin, end);
      }
    });
  });
}

}  // namespace kp::cpu::KP_ISA

KP_CPU_DISPATCH(act_and_mul)
