// One wave's attention for sixteen queries. With no other wave to share a tile with, K and V go
// from global memory straight to registers.
#pragma once

#include "ops/attention/gpu/softmax.h"
#ifdef KP_MATRIX
#include "gpu/hip/mfma.h"
#endif

namespace kp::gpu {

constexpr int kTileQueries = 16;

template <typename Element>
struct Head {
  Element* data;
  int stride;

  KP_DEVICE Element* row(int token) const { return data + int64_t{token} * stride; }
};

struct Tile {
  Head<const Half> q, k, v;
  Head<Half> out;
  float scale_log2;
  int first_query, keys;  // the keys that any of its queries sees: a multiple of 16
  bool is_causal;

  // A lane keeps one query throughout.
  KP_DEVICE int query() const { return first_query + threadIdx.x % kTileQueries; }
  KP_DEVICE int visible_keys() const { return is_causal ? min(keys, query() + 1) : keys; }
};

// These chips read and write wide words at any address, so strides need no alignment.
template <int kCount>
struct __attribute__((packed, aligned(2))) Pairs {
  uint32_t word[kCount];
};

template <int kCount>
KP_DEVICE void load_pairs(uint32_t (&to)[kCount], const Half* from) {
  const Pairs<kCount> pairs = *reinterpret_cast<const Pairs<kCount>*>(from);
#pragma unroll
  for (int i = 0; i < kCount; ++i) to[i] = pairs.word[i];
}

// Writes the eight columns whose sums `sum(0)` to `sum(7)` give.
template <typename Sums>
KP_DEVICE void store_eight(Half* to, float total, const Sums& sum) {
  const float factor = total == 0 ? 0 : 1 / total;
  Pairs<4> pairs;
#pragma unroll
  for (int i = 0; i < 4; ++i)
    pairs.word[i] = Half::pair(sum(2 * i) * factor, sum(2 * i + 1) * factor);
  *reinterpret_cast<Pairs<4>*>(to) = pairs;
}

#ifdef KP_MATRIX

// Both products are transposed, Sᵀ = K Qᵀ and Oᵀ = Vᵀ Pᵀ, so that the scores come out in the layout
// that the second takes them in.
template <int kHeadSize>
KP_DEVICE void attend(const Tile& tile) {
  constexpr int kSteps = kHeadSize / 32, kRun = kHeadSize / 16, kKeys = 32;
  const int place = threadIdx.x % 16, quarter = threadIdx.x / 16;
  uint32_t query[kSteps][4];
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    load_pairs(query[step], tile.q.row(tile.query()) + 32 * step + 8 * quarter);
  }

  Softmax state = Softmax::of_nothing();  // its sum is of this lane's own keys
  Vector<float, 4> sums[kRun] = {};
  for (int first = 0; first < tile.keys; first += kKeys) {
    // Where only sixteen keys are left they are read twice, and masked the second time.
    const int starts[2] = {first, min(first + 16, tile.keys - 16)};
    uint32_t keys[2][kSteps][4], values[8][kRun / 2];
#pragma unroll
    for (int n = 0; n < 2 * kSteps; ++n) {
      load_pairs(keys[n / kSteps][n % kSteps],
                 tile.k.row(starts[n / kSteps] + place) + n % kSteps * 32 + 8 * quarter);
    }
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      load_pairs(values[j], tile.v.row(starts[j / 4] + 4 * quarter + j % 4) + kRun * place);
    }

    Vector<float, 4> products[2] = {};
#pragma unroll
    for (int n = 0; n < 4 * kSteps; n += kMfmaWords) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        products[half] =
            multiply_add<Half>(products[half], keys[half][n / 4] + n % 4, query[n / 4] + n % 4);
      }
    }
    float scores[8], top = state.max;
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      const bool visible = first + j / 4 * 16 + 4 * quarter + j % 4 < tile.visible_keys();
      scores[j] = visible ? products[j / 4][j % 4] * tile.scale_log2 : -kInfinity;
      top = fmaxf(top, scores[j]);
    }

    // The maximum soon stops rising, and then the sums need nothing.
    if (__builtin_amdgcn_ballot_w64(top > state.max)) {
      top = fmaxf(top, __shfl_xor(top, 16, 64));
      const float factor = state.raise(fmaxf(top, __shfl_xor(top, 32, 64)));
#pragma unroll
      for (int c = 0; c < kRun; ++c) sums[c] *= factor;
    }
    uint32_t weights[4];
#pragma unroll
    for (int w = 0; w < 4; ++w) {
      const float low = state.weight(scores[2 * w]), high = state.weight(scores[2 * w + 1]);
      state.sum += low + high;
      weights[w] = Half::pair(low, high);
    }

    // A lane has kRun neighbouring columns of each of its keys, and gives one to each product.
#pragma unroll
    for (int c = 0; c < kRun; ++c) {
      uint32_t column[4];
#pragma unroll
      for (int w = 0; w < 4; ++w) {
        column[w] = pair_of_halves(values[2 * w][c / 2], values[2 * w + 1][c / 2], c % 2);
      }
#pragma unroll
      for (int w = 0; w < 4; w += kMfmaWords)
        sums[c] = multiply_add<Half>(sums[c], column + w, weights + w);
    }
  }

  float total = state.sum + __shfl_xor(state.sum, 16, 64);
  total += __shfl_xor(total, 32, 64);
#pragma unroll
  for (int at = 0; at < 4 * kRun; at += 8) {
    store_eight(tile.out.row(tile.query()) + 4 * kRun * quarter + at, total,
                [&](int i) { return sums[(at + i) % kRun][(at + i) / kRun]; });
  }
}

#else

// For chips without those instructions. The two or four lanes of a query share its columns.
template <int kHeadSize>
KP_DEVICE void attend(const Tile& tile) {
  constexpr int kColumns = kHeadSize / 4;
  const auto at = [](const Half* row, int column) { return half_to_float(row[column].bits); };
  for (int part = threadIdx.x / kTileQueries; part < 4; part += blockDim.x / kTileQueries) {
    Softmax state = Softmax::of_nothing();
    float sums[kColumns] = {};
    for (int key = 0; key < tile.visible_keys(); ++key) {
      float score = 0;
#pragma unroll 8
      for (int i = 0; i < kHeadSize; ++i) {
        score = fmaf(at(tile.q.row(tile.query()), i), at(tile.k.row(key), i), score);
      }
      score *= tile.scale_log2;
      const float factor = state.raise(score), weight = state.weight(score);
      state.sum += weight;
#pragma unroll
      for (int i = 0; i < kColumns; ++i) {
        sums[i] = fmaf(weight, at(tile.v.row(key), part * kColumns + i), sums[i] * factor);
      }
    }
#pragma unroll
    for (int first = 0; first < kColumns; first += 8) {
      store_eight(tile.out.row(tile.query()) + part * kColumns + first, state.sum,
                  [&](int i) { return sums[first + i]; });
    }
  }
}

#endif

}  // namespace kp::gpu
