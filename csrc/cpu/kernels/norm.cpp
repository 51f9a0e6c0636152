#include "core/norm.h"

#include <algorithm>

#include "cpu/dispatch.h"
#include "cpu/simd/block.h"
#include "cpu/simd/output.h"
#include "cpu/threads.h"

namespace kp::cpu::KP_ISA {
namespace {

constexpr int64_t kPrefetchBytes = 3072;

// 1 / sqrt(mean(x²) + eps), where block(i, span) gives the row x.
template <typename T, typename Fetch, typename Source>
KP_INLINE float inverse_rms(int64_t width, float eps, const Fetch& fetch, const Source& block) {
  Block sum{}, other_sum{};  // taken in turns, to hide the latency of fma
  for_blocks<T>(width, fetch, [&](int64_t i, auto span) KP_INLINE_LAMBDA {
    const Block x = block(i, span);
    sum = std::exchange(other_sum, fma(x, x, sum));
  });
  sum = sum + other_sum;
  return 1 / __builtin_sqrtf(sum_of_lanes(sum.a + sum.b) / static_cast<float>(width) + eps);
}

// The second pass over a row, which the first has left in the cache.
template <typename T, bool kStream>
struct Scaling {
  T* out;
  const T *x, *weight;
  float scale;

  template <typename Span>
  KP_INLINE void operator()(int64_t i, Span span) const {
    const Block normal = round_approximate_to<T>(load(x + i, span) * splat(scale));
    store(out + i, normal * load(weight + i, span), span, kStream);
  }
};

// One loop scales a row and sums the squares of the next, so that memory never rests.
template <typename T>
void rms_norm_rows(const RmsNormParams& p, int64_t begin, int64_t end) {
  const int64_t width = p.width, row_bytes = width * sizeof(T);
  const Output output(p.output.data == p.input.data ? 0 : p.rows * row_bytes);
  const auto no_fetch = [](int64_t) {};
  const T *x = p.input.at<T>(begin), *weight = static_cast<const T*>(p.weight);
  float scale = inverse_rms<T>(width, p.eps, no_fetch,
                               [&](int64_t i, auto span) { return load(x + i, span); });
  for (int64_t row = begin; row + 1 < end; ++row) {
    T* out = p.output.at<T>(row);
    const T* next = p.input.at<T>(row + 1);
    const auto fetch = [next](int64_t i) { prefetch(next + i, kPrefetchBytes); };
    output.for_row(out, row_bytes, [&](auto stream) KP_INLINE_LAMBDA {
      const Scaling<T, decltype(stream)::value> scaling{out, x, weight, scale};
      scale = inverse_rms<T>(width, p.eps, fetch, [&](int64_t i, auto span) KP_INLINE_LAMBDA {
        const Block ahead = load(next + i, span);
        scaling(i, span);
        return ahead;
      });
    });
    x = next;
  }
  for_blocks<T>(width, no_fetch, Scaling<T, false>{p.output.at<T>(end - 1), x, weight, scale});
}

template <typename T>
void fused_add_rms_norm_rows(const FusedAddRmsNormParams& p, int64_t begin, int64_t end) {
  const int64_t width = p.width;
  const RowAhead ahead(2 * width * sizeof(T), end);
  for (int64_t row = begin; row < end; ++row) {
    T *x = p.input.at<T>(row), *residual = p.residual.at<T>(row);
    const T *next_x = p.input.at<T>(ahead(row)), *next_residual = p.residual.at<T>(ahead(row));

    // Each pass fetches half of the next two rows, so that memory never rests.
    const auto fetch = [&](int64_t start) {
      return [=](int64_t i) {
        prefetch(next_x + start + (i >> 1));
        prefetch(next_residual + start + (i >> 1));
      };
    };
    const float scale =
        inverse_rms<T>(width, p.eps, fetch(0), [&](int64_t i, auto span) KP_INLINE_LAMBDA {
          store(residual + i, load(x + i, span) + load(residual + i, span), span);
          return load(residual + i, span);
        });
    for_blocks<T>(width, fetch(width / 2),
                  Scaling<T, false>{x, residual, static_cast<const T*>(p.weight), scale});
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
