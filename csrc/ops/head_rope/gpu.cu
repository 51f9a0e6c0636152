// A block takes a token. Its angles and a few heads at a time pass through shared memory, where
// each element finds its partner.
#include "gpu/any_row.h"
#include "gpu/sweep.h"
#include "gpu/team.h"
#include "ops/head_rope/params.h"

namespace kp::gpu {

constexpr int kRopeThreads = 128;

// Threads are eight floats apart, so a spare one after each eight keeps them in different banks.
KP_INLINE int spaced(int i) { return i + i / 8; }

KP_DEVICE void stage_head(const HeadRopeParams& p, float* staged, AnyRow head, AnyRow weight,
                          int width) {
  float squares = 0;
#pragma unroll 1
  for (int column = 8 * threadIdx.x; column < width; column += 8 * blockDim.x) {
    const Eight x = load(head + column, width - column);
#pragma unroll
    for (int i = 0; i < 8; ++i) staged[spaced(column) + i] = x[i], squares += x[i] * x[i];
  }
  if (!weight) return;
  const float inverse_root = rsqrtf(team_reduce(squares, Sum{}, blockDim.x) / p.head_size + p.eps);
#pragma unroll 1
  for (int column = 8 * threadIdx.x; column < width; column += 8 * blockDim.x) {
    const Eight w = load(weight + column, width - column);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      float& x = staged[spaced(column) + i];
      x = x * inverse_root * (w[i] + p.weight_offset);
    }
  }
}

__global__ __launch_bounds__(kRopeThreads) void turn_heads(const HeadRopeParams p) {
  extern __shared__ float floats[];
  const int pairs = p.pairs, step = spaced(divide_up(p.width(), 8) * 8);
  float *const cos = floats, *const sin = cos + step,
               *const staged = sin + step * (threadIdx.y + 1);
  const int64_t of_q = p.q.heads.count, heads = of_q + p.k.heads.count;
  for (int64_t token = blockIdx.x; token < p.tokens; token += gridDim.x) {
    const int64_t position = p.positions ? p.positions[token] : token;
    if (p.positions && (position < 0 || position >= p.max_positions)) continue;
    for (int pair = threadIdx.y * blockDim.x + threadIdx.x; pair < pairs; pair += kRopeThreads) {
      const int64_t row = p.positions ? position : p.axis_of(pair) * p.tokens + token;
      cos[spaced(pair)] = read_element(p.cos[row] + pair);
      sin[spaced(pair)] = read_element(p.sin[row] + pair);
    }
    for (int64_t first = 0; first < heads; first += blockDim.y) {
      // Threads past the last head have it with no width, as the reduction needs them.
      const int64_t h = least(first + threadIdx.y, heads - 1);
      const int width = first + threadIdx.y < heads ? p.width() : 0;
      const AnyRow head = h < of_q ? p.q.at(token, h) : p.k.at(token, h - of_q);
      stage_head(p, staged, head, h < of_q ? p.q_weight : p.k_weight, width);
      __syncthreads();
#pragma unroll 1
      for (int column = 8 * threadIdx.x; column < width; column += 8 * blockDim.x) {
        const auto turned = [&](int i) {
          const int at = column + i;
          if (at >= 2 * pairs) return staged[spaced(at)];
          const bool is_second = p.is_neox ? at >= pairs : i % 2;
          const int pair = spaced(p.is_neox ? at - is_second * pairs : at / 2);
          const int partner = !p.is_neox ? at ^ 1 : is_second ? at - pairs : at + pairs;
          const float across = staged[spaced(partner)] * sin[pair];
          return fmaf(staged[spaced(at)], cos[pair], is_second ? across : -across);
        };
        store(head + column, Eight::of(turned), width - column);
      }
      __syncthreads();
    }
  }
}

}  // namespace kp::gpu

void kp::head_rope(const HeadRopeParams& p, const Context& context) {
  using namespace gpu;
  const int eights = divide_up(p.width(), 8);
  const unsigned lanes = lanes_for(eights, kTeam), heads = kRopeThreads / lanes;
  const size_t bytes = (heads + 2) * spaced(8 * eights) * sizeof(float);
  Launcher(p.op, context)(turn_heads, {blocks_for(p.tokens, 1), {lanes, heads}, bytes}, p);
}
