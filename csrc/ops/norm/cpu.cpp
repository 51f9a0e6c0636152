#include "ops/norm/params.h"

#include <algorithm>

#include "cpu/dispatch.h"
#include "cpu/simd/block.h"
#include "cpu/simd/output.h"
#include "cpu/threads.h"

namespace kp::cpu::KP_ISA {
namespace {

constexpr int64_t kLeastRowsToWiden = 8, kMostWidened = 8192;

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

// rnd(x · scale), which never overflows.
template <typename T>
KP_INLINE Block normalise(Block x, float scale) {
#ifdef __AVX512F__
  // Converting to fp16 and back is slow. Veltkamp's splitting leaves 11 bits instead: beside 2^13
  // times a value, a float's last place is that value's in fp16. Beside 0.75 it is a subnormal's.
  if constexpr (std::is_same_v<T, Fp16>) {
    const auto split = [scale](Floats v) {
      const Floats large = at_least_as_large(v * (scale * 8193), splat(0.75f));
      return fma(v, splat(scale), -large) + large;
    };
    return map(split, x);
  }
#endif
  return round_approximate_to<T>(x * splat(scale));
}

// The second pass over a row, which the first has left in the cache.
template <typename T, typename Weight, bool kStream>
struct Scaling {
  T* out;
  const T* x;
  const Weight* weight;
  float scale;

  template <typename Span>
  KP_INLINE void operator()(int64_t i, Span span) const {
    const Block normal = normalise<T>(load(x + i, span), scale);
    const Block w = std::is_same_v<Weight, T> ? load(weight + i, span) : load(weight + i);
    store(out + i, normal * w, span, kStream);
  }
};

constexpr auto kNoFetch = [](int64_t) {};

// One loop scales a row and sums the squares of the next, so that memory never rests.
template <typename T, bool kIsZen5, typename Weight>
void norm_rows(const RmsNormParams& p, const Weight* weight, int64_t begin, int64_t end) {
  constexpr int64_t kPrefetchBytes = kIsZen5 ? 5120 : 3072;
  const int64_t width = p.width, row_bytes = width * sizeof(T);
  const Output output(p.output.data == p.input.data ? 0 : p.rows * row_bytes);
  const T* x = p.input.at<T>(begin);
  float scale = inverse_rms<T>(width, p.eps, kNoFetch,
                               [&](int64_t i, auto span) { return load(x + i, span); });
  for (int64_t row = begin; row + 1 < end; ++row) {
    T* out = p.output.at<T>(row);
    const T* next = p.input.at<T>(row + 1);
    const auto fetch = [next](int64_t i) { prefetch<kL2>(next + i, kPrefetchBytes); };
    output.for_row(out, row_bytes, [&](auto stream) KP_INLINE_LAMBDA {
      const Scaling<T, Weight, decltype(stream)::value> scaling{out, x, weight, scale};
      scale = inverse_rms<T>(width, p.eps, fetch, [&](int64_t i, auto span) KP_INLINE_LAMBDA {
        const Block ahead = load(next + i, span);
        scaling(i, span);
        return ahead;
      });
    });
    x = next;
  }
  T* out = p.output.at<T>(end - 1);
  for_blocks<T>(width, kNoFetch, Scaling<T, Weight, false>{out, x, weight, scale});
}

template <typename T>
struct RowPair {
  T *x, *residual;

  // A line of each row for every two that a pass reads, from element `first` on.
  KP_INLINE void fetch_half(int64_t first, int64_t i) const {
    prefetch<kL2>(x + first + (i >> 1));
    prefetch<kL2>(residual + first + (i >> 1));
  }
};

// Here one loop for both passes is slower. Each pass prefetches, so that memory never rests: on
// Zen 5 one of the next two rows, and elsewhere half of both: Zen 3 reads two streams faster.
template <typename T, bool kIsZen5, typename Weight>
void norm_rows(const FusedAddRmsNormParams& p, const Weight* weight, int64_t begin, int64_t end) {
  const int64_t width = p.width;
  const RowAhead ahead(2 * width * sizeof(T), end);
  const auto pair_at = [&p](int64_t row) {
    return RowPair<T>{p.input.at<T>(row), p.residual.at<T>(row)};
  };
  RowPair<T> half_fetched = pair_at(begin);
  for (int64_t row = begin; row < end; ++row) {
    const RowPair<T> now = pair_at(row), next = pair_at(ahead(row));
    const auto fetch_while_adding = [=](int64_t i) {
      kIsZen5 ? prefetch<kL2>(next.x + i) : half_fetched.fetch_half(width / 2, i);
    };
    const auto fetch_while_scaling = [=](int64_t i) {
      kIsZen5 ? prefetch<kL2>(next.residual + i) : next.fetch_half(0, i);
    };
    const float scale = inverse_rms<T>(
        width, p.eps, fetch_while_adding, [&](int64_t i, auto span) KP_INLINE_LAMBDA {
          store(now.residual + i, load(now.x + i, span) + load(now.residual + i, span), span);
          return load(now.residual + i, span);
        });
    for_blocks<T>(width, fetch_while_scaling,
                  Scaling<T, Weight, false>{now.x, now.residual, weight, scale});
    half_fetched = next;
  }
}

// Many rows share one widening of the weights.
template <typename T, bool kIsZen5, typename Params>
void norm_range(const Params& p, int64_t begin, int64_t end) {
  const T* weight = static_cast<const T*>(p.weight);
  if constexpr (sizeof(T) == 2) {
    if (end - begin >= kLeastRowsToWiden && p.width <= kMostWidened) {
      alignas(64) float wide[kMostWidened];  // in whole blocks, in the order that T loads in
      for_blocks(p.width, [&](int64_t i, auto span) { store(wide + i, load(weight + i, span)); });
      return norm_rows<T, kIsZen5>(p, wide, begin, end);
    }
  }
  norm_rows<T, kIsZen5>(p, weight, begin, end);
}

template <typename Params>
void norm(const Params& p, int arrays_moved) {
  parallel_ranges(p.rows, arrays_moved * p.width * size_of(p.dtype),
                  [&](int64_t begin, int64_t end) {
                    with_type(p.dtype, [&](auto type) {
                      with_tuning([&](auto is_zen5) {
                        norm_range<decltype(type), decltype(is_zen5)::value>(p, begin, end);
                      });
                    });
                  });
}

}  // namespace

void rms_norm(const RmsNormParams& p, const Context&) { norm(p, 2); }

void fused_add_rms_norm(const FusedAddRmsNormParams& p, const Context&) { norm(p, 4); }

}  // namespace kp::cpu::KP_ISA

KP_CPU_DISPATCH(rms_norm)
KP_CPU_DISPATCH(fused_add_rms_norm)
