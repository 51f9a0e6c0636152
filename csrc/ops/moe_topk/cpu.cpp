#include <algorithm>

#include "cpu/dispatch.h"
#include "cpu/simd/activate.h"
#include "cpu/simd/output.h"
#include "cpu/threads.h"
#include "ops/moe_topk/cpu/select.h"
#include "ops/moe_topk/params.h"

namespace kp::cpu::KP_ISA {
namespace {

constexpr float kInfinity = __builtin_inff();

KP_INLINE Floats exp(Floats x) { return exp2(x * kLog2E); }

// One token's scratch. Each array is padded to whole blocks.
struct Router {
  alignas(64) float logits[kMaxExperts], bias[kMaxExperts], chosen[kMaxExperts];
  alignas(64) int32_t ranks[kMaxExperts];

  void choose(const MoeFusedTopkParams& p, int32_t* ids) {
    const int padded = (p.experts + kBlock - 1) / kBlock * kBlock;
    std::fill(logits + p.experts, logits + padded, -kInfinity);  // whose scores are both 0
    if (p.bias && p.scoring == Scoring::softmax) {
      rank_by_softmax(p.experts, padded);
    } else {
      for (int i = 0; i < padded; i += kLanes) {
        const auto logit = load_vector<Floats>(logits + i);
        store_vector(ranks + i,
                     rank_of(p.bias ? sigmoid(logit) + load_vector<Floats>(bias + i) : logit));
      }
    }
    std::fill(ranks + p.experts, ranks + padded, kTaken);
    select_best(ranks, padded, p.topk, ids);
    for (int k = 0; k < p.topk; ++k) chosen[k] = logits[ids[k]];
    std::fill(chosen + p.topk, chosen + (p.topk + kLanes - 1) / kLanes * kLanes, -kInfinity);
  }

  // The scores wait in `chosen`, which is not yet in use.
  void rank_by_softmax(int experts, int padded) {
    const float top = greatest(logits, experts);
    Floats sum{};
    for (int i = 0; i < padded; i += kLanes) {
      const auto x = load_vector<Floats>(logits + i);
      const Floats score = exp(x == top ? Floats{} : x - top);
      store_vector(chosen + i, score);
      sum += (x == x) & (lane_numbers() + i < experts) ? score : Floats{};
    }
    const float total = sum_of_lanes(sum);
    for (int i = 0; i < padded; i += kLanes) {
      store_vector(ranks + i, rank_of(load_vector<Floats>(chosen + i) / total +
                                      load_vector<Floats>(bias + i)));
    }
  }

  // Of those that are not NaN.
  static float greatest(const float* values, int count) {
    const auto greater = [](Floats a, Floats b) { return b > a ? b : a; };
    Floats top = splat(-kInfinity);
    for (int i = 0; i < count; i += kLanes) top = greater(top, load_vector<Floats>(values + i));
    return reduce(top, greater)[0];
  }

  // Replaces each of `count` values by its score, and returns their sum.
  template <typename Score>
  static float apply(float* values, int count, const Score& score) {
    Floats sum{};
    for (int i = 0; i < count; i += kLanes) {
      const Floats scores = score(load_vector<Floats>(values + i));
      store_vector(values + i, scores);
      sum += scores;
    }
    return sum_of_lanes(sum);
  }

  // These two turn `chosen` into weights, and return what to divide them by.
  float softmax_weights(const MoeFusedTopkParams& p) {
    // A bias may choose experts far below the best. The greatest term of the divisor is made 1.
    const float top = !p.bias         ? chosen[0]
                      : p.renormalize ? greatest(chosen, p.topk)
                                      : greatest(logits, p.experts);
    const auto score = [top](Floats x) { return exp(x - top); };
    const float chosen_sum = apply(chosen, p.topk, score);
    if (!p.renormalize) return apply(logits, p.experts, score);

    // The sum over all experts cancels, unless it is NaN.
    const float nans =
        apply(logits, p.experts, [](Floats x) { return x < kInfinity ? Floats{} : x - x; });
    return chosen_sum + nans;
  }

  float sigmoid_weights(const MoeFusedTopkParams& p) {
    if (!p.renormalize) {
      apply(chosen, p.topk, [](Floats x) { return sigmoid(x); });
      return 1;
    }

    // Scores are scaled by e^-shift, so that they cannot all underflow.
    const float shift = std::min(0.0f, *std::max_element(chosen, chosen + p.topk));
    return apply(chosen, p.topk, [shift](Floats x) {
      return exp(min(Floats{}, x) - shift) / (1.0f + exp(-abs(x)));
    });
  }
};

void route_tokens(const MoeFusedTopkParams& p, int64_t begin, int64_t end) {
  const int64_t row_bytes = p.experts * size_of(p.dtype);
  const RowAhead ahead(row_bytes, end);
  Router router;
  if (p.bias) {
    with_type(p.bias_dtype, [&](auto type) {
      widen(router.bias, static_cast<const decltype(type)*>(p.bias), p.experts);
    });
  }
  for (int64_t token = begin; token < end; ++token) {
    const char* next = p.logits.at<char>(ahead(token));
    for (int64_t line = 0; line < row_bytes; line += 64) prefetch(next, line);
    with_type(p.dtype, [&](auto type) {
      widen(router.logits, p.logits.at<decltype(type)>(token), p.experts);
    });
    router.choose(p, p.ids + token * p.topk);
    const float total =
        p.scoring == Scoring::softmax ? router.softmax_weights(p) : router.sigmoid_weights(p);
    for (int k = 0; k < p.topk; ++k) p.weights[token * p.topk + k] = router.chosen[k] / total;
  }
}

}  // namespace

void moe_fused_topk(const MoeFusedTopkParams& p, const Context&) {
  parallel_ranges(p.tokens, int64_t{4} * p.experts * (p.topk + 2),
                  [&](int64_t begin, int64_t end) { route_tokens(p, begin, end); });
}

}  // namespace kp::cpu::KP_ISA

KP_CPU_DISPATCH(moe_fused_topk)
