// A token has a few lanes of one team. Each lane keeps the best of its own experts, and looks
// through them again only when that one is taken.
#include "gpu/elements.h"
#include "gpu/ranks.h"
#include "gpu/sweep.h"
#include "gpu/team.h"
#include "ops/moe_topk/params.h"

namespace kp::gpu {

constexpr int kRouterThreads = 128, kExpertsPerLane = 4;

KP_DEVICE float sigmoid(float x) { return 1 / (1 + expf(-x)); }

struct Candidate {
  int rank = kTaken, expert = 0;

  // A lane meets its experts in order, so the first of equals stays.
  KP_DEVICE void meet(int its_rank, int its_id) {
    if (its_rank > rank) rank = its_rank, expert = its_id;
  }
};

// Lane l has experts l, l + lanes and so on, and likewise the choices. Each lane reads only what
// it wrote itself to shared memory.
struct Router {
  const MoeFusedTopkParams& p;
  const char* logits;
  int lane, lanes;
  int* ranks;    // entry i of a lane is at i · kRouterThreads
  int* choices;  // likewise

  KP_DEVICE float logit(int expert) const { return read_element(p.dtype, logits, expert); }

  // The sum or greatest of term(i) for i below `count`.
  template <typename Combine, typename Term>
  KP_DEVICE float over(int count, Combine combine, float total, const Term& term) const {
#pragma unroll 1
    for (int i = lane, own = 0; i < count; i += lanes, own += kRouterThreads) {
      total = combine(total, term(i, own));
    }
    return team_reduce(total, combine, lanes);
  }

  KP_DEVICE float greatest_logit() const {
    return over(p.experts, Max{}, -kInfinity, [&](int expert, int) { return logit(expert); });
  }

  // Returns whether the softmax's sum over all experts is NaN.
  KP_DEVICE bool choose() const {
    const bool ranks_by_softmax = p.bias && p.scoring == Scoring::softmax;
    const float peak = ranks_by_softmax ? greatest_logit() : 0;
    const auto term = [peak](float x) { return x == peak ? 1 : expf(x - peak); };
    float total = 1;
    if (ranks_by_softmax) {
      total = over(p.experts, Sum{}, 0, [&](int expert, int) {
        return fmaxf(term(logit(expert)), 0);  // which drops a NaN
      });
    }

    Candidate best;
    int has_nan = 0;
#pragma unroll 4
    for (int expert = lane, own = 0; expert < p.experts; expert += lanes, own += kRouterThreads) {
      const float x = logit(expert);
      float merit = x;
      if (p.bias) {
        merit = (ranks_by_softmax ? term(x) / total : sigmoid(x)) +
                read_element(p.bias_dtype, p.bias, expert);
      }
      has_nan |= !(x < kInfinity);
      best.meet(ranks[own] = rank_of(merit), expert);
    }

    const int lane_bits = __popc(lanes - 1);
    for (int k = 0; k < p.topk; ++k) {
      const int top = team_reduce(best.rank, Max{}, lanes);
      const int taken = -team_reduce(best.rank == top ? -best.expert : -kMaxExperts, Max{}, lanes);
      if ((k & (lanes - 1)) == lane) choices[(k >> lane_bits) * kRouterThreads] = taken;
      if ((taken & (lanes - 1)) != lane) continue;
      ranks[(taken >> lane_bits) * kRouterThreads] = kTaken;
      best = {};
#pragma unroll 8
      for (int expert = lane, own = 0; expert < p.experts; expert += lanes, own += kRouterThreads) {
        best.meet(ranks[own], expert);
      }
    }
    return team_reduce(has_nan, Max{}, lanes);
  }

  KP_DEVICE void write(int64_t token, bool exists, bool has_nan) const {
    // Scores are scaled so that they can neither overflow nor all underflow.
    const bool is_softmax = p.scoring == Scoring::softmax;
    const float top =
        is_softmax && p.bias && !p.renormalize
            ? greatest_logit()
            : over(p.topk, Max{}, -kInfinity, [&](int, int own) { return logit(choices[own]); });
    const auto score = [&](int expert) {
      const float x = logit(expert);
      if (is_softmax) return expf(x - top);
      if (!p.renormalize) return sigmoid(x);
      return expf(least(x, 0.0f) - least(top, 0.0f)) / (1 + expf(-fabsf(x)));
    };

    float total = 1;
    if (p.renormalize) {
      // A softmax's sum over all experts cancels, unless it is NaN.
      total = over(p.topk, Sum{}, is_softmax && has_nan ? __builtin_nanf("") : 0,
                   [&](int, int own) { return score(choices[own]); });
    } else if (is_softmax) {
      total = over(p.experts, Sum{}, 0, [&](int expert, int) { return score(expert); });
    }
#pragma unroll 1
    for (int k = lane, own = 0; exists && k < p.topk; k += lanes, own += kRouterThreads) {
      p.ids[token * p.topk + k] = choices[own];
      p.weights[token * p.topk + k] = score(choices[own]) / total;
    }
  }
};

__global__ __launch_bounds__(kRouterThreads) void route_tokens(const MoeFusedTopkParams p) {
  extern __shared__ int entries[];
  const int lanes = blockDim.x;
  int* ranks = entries + threadIdx.y * lanes + threadIdx.x;
  int* choices = ranks + (p.experts + lanes - 1) / lanes * kRouterThreads;
  for (int64_t first = blockIdx.x * blockDim.y; first < p.tokens; first += gridDim.x * blockDim.y) {
    // Lanes past the last token repeat it, as the reductions need them.
    const int64_t token = first + threadIdx.y;
    const Router router{p,
                        p.logits.at<char>(least(token, p.tokens - 1)),
                        static_cast<int>(threadIdx.x),
                        lanes,
                        ranks,
                        choices};
    router.write(token, token < p.tokens, router.choose());
  }
}

}  // namespace kp::gpu

void kp::moe_fused_topk(const MoeFusedTopkParams& p, const Context& context) {
  using namespace gpu;
  const Launcher launch("moe_fused_topk", context);
  const unsigned lanes = lanes_for(divide_up(p.experts, kExpertsPerLane), kTeam);
  const dim3 block(lanes, most(lanes_for(p.tokens, kRouterThreads / lanes), kTeam / lanes));
  const size_t entries = divide_up(p.experts, lanes) + divide_up(p.topk, lanes);
  launch(route_tokens,
         {blocks_for(p.tokens, block.y), block, entries * kRouterThreads * sizeof(int)}, p);
}
