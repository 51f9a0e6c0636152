// A thread reads the angles of a few pairs once, and turns those pairs in several heads.
#include "gpu/alignment.h"
#include "gpu/sweep.h"
#include "ops/rope/params.h"

namespace kp::gpu {

constexpr int kHeadsPerThread = 4;

// NeoX takes a pack from each half of a head. Otherwise one pack holds whole pairs.
template <typename T, bool kNeox>
constexpr int kPairsPerThread = kNeox ? Pack<T>::kSize : Pack<T>::kSize / 2;

// Angles `first` onwards of the `pairs` in `row`. The cache is read in whole packs too.
template <bool kAligned, typename Angle, int kCount>
KP_DEVICE void read_angles(float (&angles)[kCount], const Angle* row, int64_t first,
                           int64_t pairs) {
  using P = Pack<Angle>;
  if constexpr (kCount < P::kSize) {
    const int64_t start = first & -P::kSize;
    const P pack = P::template load<kAligned>(row + start, pairs - start);
#pragma unroll
    for (int i = 0; i < kCount; ++i) angles[i] = first == start ? pack[i] : pack[kCount + i];
  } else {
#pragma unroll
    for (int k = 0; k < kCount; k += P::kSize) {
      const P pack = P::template load<kAligned>(row + first + k, pairs - first - k);
#pragma unroll
      for (int i = 0; i < P::kSize; ++i) angles[k + i] = pack[i];
    }
  }
}

template <typename T, bool kNeox, bool kAligned>
struct Turn {
  using P = Pack<T>;

  float cos[kPairsPerThread<T, kNeox>], sin[kPairsPerThread<T, kNeox>];

  KP_DEVICE float first(int pair, float x, float y) const {
    return fmaf(x, cos[pair], -(y * sin[pair]));
  }

  KP_DEVICE float second(int pair, float x, float y) const {
    return fmaf(y, cos[pair], x * sin[pair]);
  }

  KP_DEVICE void apply(T* head, int64_t pair, int64_t pairs) const {
    const int64_t left = pairs - pair;
    if constexpr (kNeox) {
      const P x = P::template load<kAligned>(head + pair, left);
      const P y = P::template load<kAligned>(head + pairs + pair, left);
      P::rounded([&](int i) {
        return first(i, x[i], y[i]);
      }).template store<kAligned>(head + pair, left);
      P::rounded([&](int i) {
        return second(i, x[i], y[i]);
      }).template store<kAligned>(head + pairs + pair, left);
    } else {
      const P xy = P::template load<kAligned>(head + 2 * pair, 2 * left);
      const P turned = P::rounded([&](int i) {
        return i % 2 ? second(i / 2, xy[i - 1], xy[i]) : first(i / 2, xy[i], xy[i + 1]);
      });
      turned.template store<kAligned>(head + 2 * pair, 2 * left);
    }
  }
};

template <typename T, typename Angle, bool kNeox, bool kAligned>
__global__ __launch_bounds__(kSweepThreads) void rotate_heads(const RotaryEmbeddingParams p) {
  constexpr int kPairs = kPairsPerThread<T, kNeox>;
  for (const int64_t token : along_z(p.tokens)) {
    const int64_t position = p.positions[token];
    if (position < 0 || position >= p.max_positions) continue;
    const Angle* angles = p.cache.at<Angle>(position);
    char* query = p.query.tokens.at<char>(token);
    char* key = p.key.count ? p.key.tokens.at<char>(token) : nullptr;
    for (const int64_t part : along_x(divide_up(p.pairs, kPairs))) {
      Turn<T, kNeox, kAligned> turn;
      read_angles<kAligned>(turn.cos, angles, part * kPairs, p.pairs);
      read_angles<kAligned>(turn.sin, angles + p.pairs, part * kPairs, p.pairs);
#pragma unroll 1
      for (const int64_t h : along_y(p.query.count + p.key.count)) {
        char* head = h < p.query.count ? query + h * p.query.stride
                                       : key + (h - p.query.count) * p.key.stride;
        turn.apply(reinterpret_cast<T*>(head), part * kPairs, p.pairs);
      }
    }
  }
}

template <typename T, typename Angle, bool kNeox>
void rotate(const Launcher& launch, const RotaryEmbeddingParams& p) {
  const bool aligned = are_aligned(p.query, p.key, p.cache, p.pairs * size_of(p.dtype));
  launch(aligned ? rotate_heads<T, Angle, kNeox, true> : rotate_heads<T, Angle, kNeox, false>,
         sweep(divide_up(p.pairs, kPairsPerThread<T, kNeox>),
               divide_up(p.query.count + p.key.count, kHeadsPerThread), p.tokens),
         p);
}

}  // namespace kp::gpu

void kp::rotary_embedding(const RotaryEmbeddingParams& p, const Context& context) {
  using namespace gpu;
  const Launcher launch("rotary_embedding", context);
  with_type(p.dtype, [&](auto type) {
    using T = decltype(type);
    if (p.cache_dtype == p.dtype) {
      (p.is_neox ? rotate<T, T, true> : rotate<T, T, false>)(launch, p);
    } else {
      (p.is_neox ? rotate<T, float, true> : rotate<T, float, false>)(launch, p);
    }
  });
}
