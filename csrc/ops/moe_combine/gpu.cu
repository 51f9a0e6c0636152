#include "gpu/alignment.h"
#include "gpu/sweep.h"
#include "ops/moe_combine/params.h"

namespace kp::gpu {

constexpr int kRowsInFlight = 4;

template <typename T, bool kAligned>
__global__ __launch_bounds__(kSweepThreads) void combine_rows(const MoeCombineResultParams p) {
  using P = Pack<T>;
  for (const int64_t token : along_y(p.tokens)) {
    for (const int64_t pack : along_x(divide_up(p.width, P::kSize))) {
      const int64_t column = pack * P::kSize, left = p.width - column;
      const int64_t end = (token + 1) * p.topk;
      float sums[P::kSize] = {};
#pragma unroll 1
      for (int64_t entry = token * p.topk; entry < end; entry += kRowsInFlight) {
        P rows[kRowsInFlight] = {};
        float weights[kRowsInFlight] = {};
#pragma unroll
        for (int j = 0; j < kRowsInFlight; ++j) {
          if (entry + j < end) {
            rows[j] = P::template load<kAligned>(p.gemm2.at<T>(entry + j) + column, left);
          }
        }
#pragma unroll
        for (int j = 0; j < kRowsInFlight; ++j) {
          if (entry + j < end) {
            weights[j] = read_element(p.weight_dtype, p.weights.at<char>(entry + j));
          }
        }
#pragma unroll
        for (int j = 0; j < kRowsInFlight; ++j) {
#pragma unroll
          for (int i = 0; i < P::kSize; ++i) sums[i] = fmaf(rows[j][i], weights[j], sums[i]);
        }
      }
      const P sum = P::rounded([&](int i) { return sums[i]; });
      sum.template store<kAligned>(p.out.at<T>(token) + column, left);
    }
  }
}

}  // namespace kp::gpu

void kp::moe_combine_result(const MoeCombineResultParams& p, const Context& context) {
  using namespace gpu;
  const Launcher launch("moe_combine_result", context);
  const int64_t row_bytes = p.width * size_of(p.dtype);
  const bool aligned = are_aligned(p.out, p.gemm2, row_bytes);
  with_type(p.dtype, [&](auto type) {
    using T = decltype(type);
    launch(aligned ? combine_rows<T, true> : combine_rows<T, false>,
           sweep(divide_up(row_bytes, kPackBytes), p.tokens), p);
  });
}
