#include "ops/rope/params.h"

#include <algorithm>

#include "cpu/dispatch.h"
#include "cpu/indices.h"
#include "cpu/simd/block.h"
#include "cpu/simd/output.h"
#include "cpu/threads.h"

namespace kp::cpu::KP_ISA {
namespace {

constexpr int64_t kChunkPairs = 256;
constexpr int64_t kPrefetchBytes = 7168;

// Part of one position's cache row as floats. It is converted once and serves every head.
struct Angles {
  alignas(64) float cos[kChunkPairs], sin[kChunkPairs];
};

void read_angles(float* to, const RotaryEmbeddingParams& p, int64_t position, int64_t first,
                 int64_t count, bool as_even_odd) {
  with_type(p.cache_dtype,
            [&](auto type) { widen(to, p.cache.at<decltype(type)>(position) + first, count); });
  for (int64_t i = 0; i < count; i += kBlock) {
    const Block angles = map([](Floats x) { return plain_nan(x); }, load(to + i));
    store(to + i, as_even_odd ? split_even_odd(angles) : angles);
  }
}

template <typename T>
KP_INLINE void rotate_halves(T* first, T* second, const Angles& angles, int64_t pairs) {
  const auto fetch = [&](int64_t i) {
    prefetch<kL2>(first + i, kPrefetchBytes);
    prefetch<kL2>(second + i, kPrefetchBytes);
  };
  for_blocks<T>(pairs, fetch, [&](int64_t i, auto span) KP_INLINE_LAMBDA {
    const Block x = load(first + i, span), y = load(second + i, span);
    const Block cos = load(angles.cos + i), sin = load(angles.sin + i);
    store(first + i, fma(x, cos, -(y * sin)), span);
    store(second + i, fma(y, cos, x * sin), span);
  });
}

template <typename T>
KP_INLINE void rotate_neighbours(T* head, const Angles& angles, int64_t pairs) {
  const auto fetch = [&](int64_t i) { prefetch<kL2>(head + i, kPrefetchBytes); };
  for_blocks<T>(2 * pairs, fetch, [&](int64_t i, auto span) KP_INLINE_LAMBDA {
    const Block loaded = load(head + i, span);
    const auto [x, y] = kSplitsEvenOdd<T> ? loaded : split_even_odd(loaded);
    const auto cos = load_vector<Floats>(angles.cos + i / 2);
    const auto sin = load_vector<Floats>(angles.sin + i / 2);
    const Block turned{fma(x, cos, -(y * sin)), fma(y, cos, x * sin)};
    store(head + i, kSplitsEvenOdd<T> ? turned : merge_even_odd(turned), span);
  });
}

template <typename T>
void rotate_token(const RotaryEmbeddingParams& p, int64_t token) {
  const int64_t position = p.positions[token], all_pairs = p.pairs;
  const bool is_neox = p.is_neox;
  for (int64_t first = 0; first < all_pairs; first += kChunkPairs) {
    const int64_t pairs = std::min(kChunkPairs, all_pairs - first);
    Angles angles;
    const bool as_even_odd = is_neox && kSplitsEvenOdd<T>;
    read_angles(angles.cos, p, position, first, pairs, as_even_odd);
    read_angles(angles.sin, p, position, all_pairs + first, pairs, as_even_odd);

    for (const Heads* heads : {&p.query, &p.key}) {
      const int64_t count = heads->count, stride = heads->stride;
      char* row = count ? heads->tokens.at<char>(token) : nullptr;
      for (int64_t h = 0; h < count; ++h) {
        T* head = reinterpret_cast<T*>(row + h * stride);
        if (is_neox) {
          rotate_halves(head + first, head + all_pairs + first, angles, pairs);
        } else {
          rotate_neighbours(head + 2 * first, angles, pairs);
        }
      }
    }
  }
}

}  // namespace

void rotary_embedding(const RotaryEmbeddingParams& p, const Context&) {
  check_indices("rotary_embedding", "positions", p.positions, p.tokens, p.max_positions,
                Negatives::refused);
  const int64_t token_bytes = (p.query.count + p.key.count) * 4 * p.pairs * size_of(p.dtype);
  parallel_ranges(p.tokens, token_bytes, [&](int64_t begin, int64_t end) {
    with_type(p.dtype, [&](auto type) {
      for (int64_t token = begin; token < end; ++token) rotate_token<decltype(type)>(p, token);
    });
  });
}

}  // namespace kp::cpu::KP_ISA

KP_CPU_DISPATCH(rotary_embedding)
