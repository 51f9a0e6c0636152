#include "gpu/activate.h"
#include "gpu/alignment.h"
#include "gpu/sweep.h"
#include "ops/activation/params.h"

namespace kp::gpu {

template <typename T, Activation kActivation, bool kAligned>
__global__ __launch_bounds__(kSweepThreads) void gate_rows(const ActAndMulParams p) {
  using P = Pack<T>;
  for (const int64_t row : along_y(p.rows)) {
    const T* input = p.input.at<T>(row);
    T* out = p.out.at<T>(row);
    for (const int64_t pack : along_x(divide_up(p.width, P::kSize))) {
      const int64_t column = pack * P::kSize, left = p.width - column;
      const P gate = P::template load<kAligned>(input + column, left);
      const P up = P::template load<kAligned>(input + p.width + column, left);
      const P active = P::rounded([&](int i) { return activate<kActivation>(gate[i]); });
      const P product = P::rounded([&](int i) { return active[i] * up[i]; });
      product.template store<kAligned>(out + column, left);
    }
  }
}

template <typename T, bool kAligned>
auto gate_rows_for(Activation activation) {
  if (activation == Activation::silu) return gate_rows<T, Activation::silu, kAligned>;
  if (activation == Activation::gelu) return gate_rows<T, Activation::gelu, kAligned>;
  return gate_rows<T, Activation::gelu_tanh, kAligned>;
}

}  // namespace kp::gpu

void kp::act_and_mul(const ActAndMulParams& p, const Context& context) {
  using namespace gpu;
  const Launcher launch("act_and_mul", context);
  const int64_t row_bytes = p.width * size_of(p.dtype);
  const bool aligned = are_aligned(p.out, p.input, row_bytes);
  with_type(p.dtype, [&](auto type) {
    using T = decltype(type);
    launch(aligned ? gate_rows_for<T, true>(p.activation) : gate_rows_for<T, false>(p.activation),
           sweep(divide_up(row_bytes, kPackBytes), p.rows), p);
  });
}
