#include "core/arena.h"
#include "cpu/dispatch.h"
#include "cpu/simd/activate.h"
#include "cpu/simd/any_row.h"
#include "cpu/threads.h"
#include "ops/moe_grouped_topk/params.h"
#include "ops/moe_topk/cpu/select.h"

namespace kp::cpu::KP_ISA {
namespace {

// One token's scratch. Each array is padded to whole blocks.
struct GroupRouter {
  alignas(64) float scores[kMaxExperts], bias[kMaxExperts] = {}, merits[kMaxExperts + kLanes];
  alignas(64) int32_t ranks[kMaxExperts], kept[kMaxExperts];

  // The best two of each lane, and then of the lanes.
  float merit_of_group(const GroupedTopkParams& p, int group) const {
    const int size = p.experts / p.groups;
    const Floats none = splat(-__builtin_inff());
    Floats first = none, second = none;
    for (int i = 0; i < size; i += kLanes) {
      Floats x = load_vector<Floats>(merits + group * size + i);
      x = (lane_numbers() + i < size) & (x == x) ? x : none;
      second = max(second, min(first, x)), first = max(first, x);
    }
    const Floats top = reduce(first, max);
    const Ints is_top = lane_numbers() == __builtin_ctz(lanes_set(first == top));
    return BestTwo{top[0], reduce(is_top ? second : first, max)[0]}.merit(p);
  }

  void route(const GroupedTopkParams& p, int64_t token) {
    const int size = p.experts / p.groups, padded = round_up(p.experts, kBlock);
    widen(scores, p.logits[token], p.experts);
    for (int i = 0; i < padded; i += kBlock) {
      if (p.is_sigmoid) store(scores + i, map(sigmoid, load(scores + i)));
      store(merits + i, load(scores + i) + load(bias + i));
    }
    store_vector(merits + padded, Floats{});

    const int padded_groups = round_up(p.groups, kBlock);
    for (int group = 0; group < p.groups; ++group) {
      ranks[group] = rank_of(splat(merit_of_group(p, group)))[0];
    }
    std::fill(ranks + p.groups, ranks + padded_groups, kTaken);
    select_best(ranks, padded_groups, p.kept_groups, kept);

    std::fill_n(ranks, padded, kTaken);
    for (int k = 0; k < p.kept_groups; ++k) {
      for (int i = 0, first = kept[k] * size; i < size; i += kLanes) {
        const Ints found = rank_of(load_vector<Floats>(merits + first + i));
        std::memcpy(ranks + first + i, &found, std::min(kLanes, size - i) * sizeof(int32_t));
      }
    }
    int32_t* ids = p.ids + token * p.topk;
    select_best(ranks, padded, p.topk, ids);

    float total = 0;
    for (int k = 0; k < p.topk; ++k) total += scores[ids[k]];
    total = p.renormalize ? total + p.kGuard : 1;
    for (int k = 0; k < p.topk; ++k) {
      p.weights[token * p.topk + k] = scores[ids[k]] / total * p.factor;
    }
  }
};

}  // namespace

void grouped_topk(const GroupedTopkParams& p, const Context&) {
  parallel_ranges(p.tokens, int64_t{4} * p.experts * (p.topk + 2), [&](int64_t begin, int64_t end) {
    GroupRouter router;
    if (p.bias) widen(router.bias, p.bias, p.experts);
    for (int64_t token = begin; token < end; ++token) router.route(p, token);
  });
}

}  // namespace kp::cpu::KP_ISA

KP_CPU_DISPATCH(grouped_topk)
