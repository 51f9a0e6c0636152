// A token has a block of one team, and its experts wait in shared memory.
#include "gpu/any_row.h"
#include "gpu/ranks.h"
#include "gpu/sweep.h"
#include "gpu/team.h"
#include "ops/moe_grouped_topk/params.h"

namespace kp::gpu {

constexpr int kExpertsAtOnce = 8;  // of a lane

// Finds the highest rank, the first of equals, and marks it taken. Lane l owns l, l + 32 and so on.
KP_DEVICE int take_best(int* ranks, int count) {
  int best = kTaken, where = 0;
#pragma unroll 8
  for (int i = threadIdx.x; i < count; i += kTeam) {
    if (ranks[i] > best) best = ranks[i], where = i;
  }
  const int top = team_reduce(best, Max{});
  const int taken = -team_reduce(best == top ? -where : -kMaxExperts, Max{});
  if (taken % kTeam == static_cast<int>(threadIdx.x)) ranks[taken] = kTaken;
  return taken;
}

__global__ __launch_bounds__(kTeam) void route_by_groups(const GroupedTopkParams p) {
  extern __shared__ float scores[];
  float* const merits = scores + p.experts;
  int *const ranks = reinterpret_cast<int*>(merits + p.experts), *const chosen = ranks + p.experts;
  int* const group_ranks = chosen + p.topk;
  const int lane = threadIdx.x, size = p.experts / p.groups;
  for (int64_t token = blockIdx.x; token < p.tokens; token += gridDim.x) {
    const AnyRow logits = p.logits[token];
    for (int first = lane; first < p.experts; first += kExpertsAtOnce * kTeam) {
      uint32_t bits[kExpertsAtOnce], biases[kExpertsAtOnce];
#pragma unroll
      for (int i = 0; i < kExpertsAtOnce; ++i) {
        const int expert = least(first + i * kTeam, p.experts - 1);
        bits[i] = fetch_element(logits + expert),
        biases[i] = p.bias ? fetch_element(p.bias + expert) : 0;
      }
#pragma unroll
      for (int i = 0, expert = first; i < kExpertsAtOnce; ++i, expert += kTeam) {
        const float x = widen(logits.type, bits[i]), score = p.is_sigmoid ? 1 / (1 + expf(-x)) : x;
        if (expert >= p.experts) continue;
        scores[expert] = score,
        merits[expert] = p.bias ? score + widen(p.bias.type, biases[i]) : score;
      }
    }
    __syncthreads();
    for (int group = lane; group < p.groups; group += kTeam) {
      BestTwo best;  // each lane starts at another place, and so in another bank
#pragma unroll 8
      for (int i = 0, at = lane % size; i < size; ++i, at = at + 1 < size ? at + 1 : 0) {
        best.meet(merits[group * size + at]);
      }
      group_ranks[group] = rank_of(best.merit(p));
    }
    for (int k = 0; k < p.kept_groups; ++k) take_best(group_ranks, p.groups);
    __syncthreads();
    for (int expert = lane; expert < p.experts; expert += kTeam) {
      ranks[expert] = group_ranks[expert / size] == kTaken ? rank_of(merits[expert]) : kTaken;
    }

    float total = 0;
    for (int k = 0; k < p.topk; ++k) {
      const int expert = take_best(ranks, p.experts);
      if (k % kTeam == lane) chosen[k] = expert;
      total += scores[expert];
    }
    total = p.renormalize ? total + p.kGuard : 1;
    for (int k = lane; k < p.topk; k += kTeam) {
      p.ids[token * p.topk + k] = chosen[k];
      p.weights[token * p.topk + k] = scores[chosen[k]] / total * p.factor;
    }
    __syncthreads();
  }
}

}  // namespace kp::gpu

void kp::grouped_topk(const GroupedTopkParams& p, const Context& context) {
  using namespace gpu;
  const size_t bytes = (3 * p.experts + p.topk + p.groups) * sizeof(int);
  Launcher("grouped_topk", context)(route_by_groups, {blocks_for(p.tokens, 1), kTeam, bytes}, p);
}
