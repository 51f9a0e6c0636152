// A block takes up to 64 tokens of one group, and 128 rows of its weights.
#pragma once

#include "gpu/activate.h"
#include "gpu/any_row.h"
#include "gpu/sweep.h"
#include "ops/products/params.h"

namespace kp::gpu {

constexpr int kTileTokens = 64, kTileRows = 128;

struct ProductPlan : GroupGemmParams {
  // Of each group, and then their totals. Null for one group of all.
  int *first_tokens, *first_tiles;

  KP_INLINE int columns_of_tile() const { return gating ? kTileRows / 2 : kTileRows; }
};

// With a gating, the gates fill the first half of a token's sums and the ups the rest.
using TileSums = float[kTileTokens][kTileRows + 4];

struct ProductTile {
  int64_t group, first_token, first_column;
  int tokens, columns;

  // The row of the weights that gives a sum, or -1.
  KP_DEVICE int64_t weight_row(const ProductPlan& p, int sum) const {
    const int column = sum & (p.columns_of_tile() - 1);
    return column < columns ? p.gating.row_of(first_column + column, sum != column) : -1;
  }

  KP_DEVICE void finish(const ProductPlan& p, const TileSums& sums) const {
    const int fours = p.columns_of_tile() / 4;
#pragma unroll 1
    for (int item = threadIdx.x; item < tokens * fours; item += blockDim.x) {
      const int token = item / fours, column = item % fours * 4;
      if (column >= columns) continue;
      const Pack<float> x = biased(p, sums[token], column);
      const Pack<float> up = p.gating ? biased(p, sums[token], column + kTileRows / 2) : x;
      float y[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) y[i] = p.gating ? gated(p.gating, x[i], up[i]) : x[i];
      store(p.out[first_token + token] + (first_column + column), y, columns - column);
    }
  }

 private:
  KP_DEVICE Pack<float> biased(const ProductPlan& p, const float* sums, int first) const {
    const Pack<float> x = Pack<float>::load<true>(sums + first);
    if (!p.b.bias) return x;
    return Pack<float>::rounded([&](int i) {
      const int64_t row = weight_row(p, first + i);
      return row < 0 ? 0 : x[i] + read_element(p.b.bias_at(group, row));
    });
  }

  static KP_DEVICE float gated(const Gating& how, float gate, float up) {
    if (how.kind == Gating::Kind::clamped) return activate(how.clamped, gate, up);
    if (how.activation == Activation::silu) return silu(gate) * up;
    if (how.activation == Activation::gelu) return activate<Activation::gelu>(gate) * up;
    return activate<Activation::gelu_tanh>(gate) * up;
  }
};

// Calls work(tile) for each of this block's. One thread finds it.
template <typename Work>
KP_DEVICE void for_tiles(const ProductPlan& p, const Work& work) {
  __shared__ ProductTile found;
  const int each = p.columns_of_tile();
  for (int64_t index = blockIdx.y;; index += gridDim.y) {
    if (threadIdx.x == 0) {
      int64_t low = 0, first = index * kTileTokens, end = p.m;
      if (p.first_tiles) {
        for (int64_t high = p.groups - 1; low < high;) {
          const int64_t middle = (low + high + 1) / 2;
          p.first_tiles[middle] <= index ? low = middle : high = middle - 1;
        }
        first = p.first_tokens[low] + (index - p.first_tiles[low]) * kTileTokens;
        end = p.first_tokens[low + 1];
      }
      found = {low, first, 0, static_cast<int>(least<int64_t>(end - first, kTileTokens)), 0};
    }
    __syncthreads();
    ProductTile tile = found;
    if (tile.tokens <= 0) return;
    for (int64_t first = int64_t{each} * blockIdx.x; first < p.n; first += each * gridDim.x) {
      tile.first_column = first, tile.columns = least<int64_t>(p.n - first, each);
      work(tile);
      __syncthreads();
    }
  }
}

// The size of an FP4 code's value over 2^14, and its sign, for the two in a byte: a pair of fp16.
KP_DEVICE uint32_t small_halves_of_fp4(uint32_t byte) {
  const uint32_t spread = (byte & 0xF) | (byte & 0xF0) << 12;
  return (spread & 0x70007) << 9 | (spread & 0x80008) << 12;
}

KP_DEVICE float power_of(uint32_t exponent) {
  return __uint_as_float(exponent == 0 ? 1 << 22 : exponent << 23 | (exponent == 255) << 22);
}

using ProductKernel = void (*)(ProductPlan);

// On matrix instructions, for tokens of 16 bits or FP8.
ProductKernel matrix_product(const GroupGemmParams&, unsigned& threads);

// On an H100, for dense arrays with many tokens. False, with nothing written, for any others.
bool hopper_product(const Launcher&, const ProductPlan&);

}  // namespace kp::gpu
