// A block takes a token, whose angles pass through shared memory. In the usual call a thread holds
// eight elements of a few heads, and gets their partners by a shuffle. In any other, the heads too
// pass through shared memory.
#include "gpu/access.h"
#include "gpu/sweep.h"
#include "gpu/team.h"
#include "ops/head_rope/params.h"

namespace kp::gpu {

constexpr int kRopeThreads = 128, kMostPackedThreads = 256, kHeldHeads = 4;

// Threads are eight floats apart, so a spare one after each eight keeps them in different banks.
KP_INLINE int spaced(int i) { return i + i / 8; }

// False if the token's position does not exist.
KP_DEVICE bool stage_angles(const HeadRopeParams& p, int64_t token, float* cos, float* sin) {
  const int64_t position = p.positions ? p.positions[token] : token;
  if (p.positions && (position < 0 || position >= p.max_positions)) return false;
  for (int pair = thread_rank(); pair < p.pairs; pair += blockDim.x * blockDim.y) {
    const int64_t row = p.positions ? position : p.axis_of(pair) * p.tokens + token;
    const uint32_t bits[] = {fetch_element(p.cos[row] + pair), fetch_element(p.sin[row] + pair)};
    cos[spaced(pair)] = widen(p.cos.type, bits[0]), sin[spaced(pair)] = widen(p.sin.type, bits[1]);
  }
  return true;
}

// Of a head, given this thread's part of its squares.
KP_DEVICE float inverse_root(const HeadRopeParams& p, float squares) {
  return rsqrtf(fmaf(team_reduce(squares, Sum{}, blockDim.x), 1.0f / p.head_size, p.eps));
}

KP_DEVICE void stage_head(const HeadRopeParams& p, float* staged, AnyRow head, AnyRow weight,
                          int width) {
  float squares = 0;
#pragma unroll 1
  for (int column = 8 * threadIdx.x; column < width; column += 8 * blockDim.x) {
    const Eight x = load(head + column, width - column);
#pragma unroll
    for (int i = 0; i < 8; ++i)
      staged[spaced(column) + i] = x[i], squares = fmaf(x[i], x[i], squares);
  }
  if (!weight) return;
  const float factor = inverse_root(p, squares);
#pragma unroll 1
  for (int column = 8 * threadIdx.x; column < width; column += 8 * blockDim.x) {
    const Eight w = load(weight + column, width - column);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      float& x = staged[spaced(column) + i];
      x = x * factor * (w[i] + p.weight_offset);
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
    if (!stage_angles(p, token, cos, sin)) continue;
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

template <typename A>
__global__ KP_BOUNDS(kMostPackedThreads, 2) void turn_packs(const HeadRopeParams p) {
  __shared__ float cosines[9 * kTeam / 2], sines[9 * kTeam / 2];
  const int column = 8 * threadIdx.x, pairs = p.pairs;
  const int of_q = p.q.heads.count, heads = of_q + p.k.heads.count;
  const bool is_turned = column < 2 * pairs, is_second = column >= pairs;
  const int partner = threadIdx.y * blockDim.x + (column + (is_second ? -pairs : pairs)) / 8;
  for (int64_t token = blockIdx.x; token < p.tokens; token += gridDim.x) {
    const char *const q = p.q.at(token, 0).data, *const k = p.k.at(token, 0).data;
    const auto head = [&](int h) {
      const char* at = h < of_q ? q + h * p.q.heads.stride : k + (h - of_q) * p.k.heads.stride;
      return AnyRow{Float::bf16, const_cast<char*>(at)};  // A knows the type
    };
    const auto left = [&](int h) { return h < heads ? p.width() - column : 0; };
    for (int first = 0; first < heads; first += kHeldHeads * blockDim.y) {
      const auto own = [&](int n) -> int { return first + n * blockDim.y + threadIdx.y; };
      typename A::Raw raw[kHeldHeads];
#pragma unroll
      for (int n = 0; n < kHeldHeads; ++n) raw[n] = A::fetch(head(own(n)), column, left(own(n)));
      if (first == 0 && !stage_angles(p, token, cosines, sines)) break;
      __syncthreads();
      const auto pair = [&](int i) {
        return spaced(!is_turned  ? 0
                      : p.is_neox ? column - is_second * pairs + i
                                  : (column + i) / 2);
      };
      const Eight cos = Eight::of([&](int i) { return cosines[pair(i)]; });
      const Eight sin = Eight::of([&](int i) {
        return (p.is_neox ? is_second : i % 2) ? sines[pair(i)] : -sines[pair(i)];
      });
#pragma unroll
      for (int n = 0; n < kHeldHeads; ++n) {
        const int h = own(n);
        Eight x = A::widen(p.q.type, raw[n]);
        if (p.q_weight) {
          const Eight w = load<A>(h < of_q ? p.q_weight : p.k_weight, column, left(h));
          float squares = 0;
#pragma unroll
          for (int i = 0; i < 8; ++i) squares = fmaf(x[i], x[i], squares);
          const float factor = inverse_root(p, squares);
          x = Eight::of([&](int i) { return x[i] * factor * (w[i] + p.weight_offset); });
        }
        Eight other = Eight::of([&](int i) { return x[i ^ 1]; });
        if (p.is_neox) other = Eight::of([&](int i) { return shuffle(x[i], partner % kTeam); });
        if (is_turned) x = Eight::of([&](int i) { return fmaf(x[i], cos[i], other[i] * sin[i]); });
        A::store(head(h), column, x, left(h));
      }
    }
    __syncthreads();
  }
}

}  // namespace kp::gpu

void kp::head_rope(const HeadRopeParams& p, const Context& context) {
  using namespace gpu;
  const Launcher launch(p.op, context);
  const int eights = divide_up(p.width(), 8);
  const unsigned lanes = lanes_for(eights, kTeam), blocks = blocks_for(p.tokens, 1);
  const int64_t heads = p.q.heads.count + p.k.heads.count;
  const bool fits = eights <= kTeam && p.pairs > 0 && p.pairs % 8 == 0 && heads < 1 << 20;
  const bool is_packed = fits && are_packed(p.q.type, p.width(), p.q, p.k, p.q_weight, p.k_weight);
  with_access(p.q.type, is_packed, [&](auto access) {
    if constexpr (access.kIsPacked) {
      const int64_t teams = divide_up(most<int64_t>(heads, 1) * lanes, kHeldHeads * kTeam);
      const unsigned threads = least<int64_t>(teams * kTeam, kMostPackedThreads);
      launch(turn_packs<decltype(access)>, {blocks, {lanes, threads / lanes}}, p);
    } else {
      const unsigned at_once = kRopeThreads / lanes;
      const size_t bytes = (at_once + 2) * spaced(8 * eights) * sizeof(float);
      launch(turn_heads, {blocks, {lanes, at_once}, bytes}, p);
    }
  });
}
