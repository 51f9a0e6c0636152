#include "core/norm.h"

#include <algorithm>

#include "cpu/dispatch.h"
#include "cpu/simd/block.h"
#include "cpu/simd/output.h"
#include "cpu/threads.h"

namespace kp::cpu::KP_ISA {
namespace {

// 1 / sqrt(mean(x²) + eps), where block(i, span) gives the row x.
template <typename Source>
KP_INLINE float inverse_rms(int64_t width, float eps, const Source& block) {
  Block sum{}, other_sum{};  // taken in turns, to hide the latency of fma
  for_blocks(width, [&](int64_t i, auto span) {
    const Block x = block(i, span);
    sum = std::exchange(other_sum, fma(x, x, sum));
  });
  sum = sum + other_sum;
  return 1 / __builtin_sqrtf(sum_of_lanes(sum.a + sum.b) / static_cast<float>(width) + eps);
}

// The row is in the cache by now, so `fetch_next` has the memory bus to itself.
template <typename T, typename Fetch>
KP_INLINE void scale_row(T* out, const T* x, const T* weight, int64_t width, float scale,
                         bool stream, const Fetch& fetch_next) {
  for_blocks(width, [&](int64_t i, auto span) {
    fetch_next(i);
    const Block normal = round_to<T>(load(x + i, span) * splat(scale));
    store(out + i, normal * load(weight + i, span), span, stream);
  });
}

template <typename T>
void rms_norm_rows(const RmsNormParams& p, int64_t begin, int64_t end) {
  const int64_t row_bytes = p.width * sizeof(T);
  const Output output(p.output.data == p.input.data ? 0 : p.rows * row_bytes);
  for (int64_t row = begin; row < end; ++row) {
    const T* x = p.input.at<T>(row);
    const T* next = p.input.at<T>(std::min(row + 1, end - 1));
    T* out = p.output.at<T>(row);
    const float scale =
        inverse_rms(p.width, p.eps, [&](int64_t i, auto span) { return load(x + i, span); });
    scale_row(out, x, static_cast<const T*>(p.weight), p.width, scale,
              output.streams(out, row_bytes), [&](int64_t i) { prefetch_block(next + i); });
  }
}

template <typename T>
void fused_add_rms_norm_rows(const FusedAddRmsNormParams& p, int64_t begin, int64_t end) {
  for (int64_t row = begin; row < end; ++row) {
    T* x = p.input.at<T>(row);
    T* residual = p.residual.at<T>(row);
    const T* next_x = p.input.at<T>(std::min(row + 1, end - 1));
    const T* next_residual = p.residual.at<T>(std::min(row + 1, end - 1));
    const float scale = inverse_rms(p.width, p.eps, [&](int64_t i, auto span) {
      const Block sum = load(x + i, span) + load(residual + i, span);
      store(residual + i, sum, span);
      return round_to<T>(sum);
    });
    scale_row(x, residual, static_cast<const T*>(p.weight), p.width, scale, false, [&](int64_t i) {
      prefetch_block(next_x + i);
      prefetch_block(next_residual + i);
    });
  }
}

}  // namespace

void rms_norm(const RmsNormParams& p, const Context&) {
  parallel_ranges(p.rows, 2 * p.width * size_of(p.dtype), [&](int64_t begin, int64_t end) {
    with_type(p.dtype, [&](auto type) { rms_norm_rows<decltype(type)>(p, begin, end); });
  });
}

void fused_add_rms_norm(const FusedAddRmsNormParams& p, const Context&) {
  parallel_ranges(p.rows, 4 * p.width * size_of(p.dtype), [&](int64_t begin, int64_t end) {
    with_type(p.dtype, [&](auto type) { fused_add_rms_norm_rows<decltype(type)>(p, begin, end); });
  });
}

}  // namespace kp::cpu::KP_ISA

KP_CPU_DISPATCH(rms_norm)
KP_CPU_DISPATCH(fused_add_rms_norm)
