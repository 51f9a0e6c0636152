// A block takes a tile: some tokens of one group, and some rows of its weights.
#pragma once

#include "gpu/activate.h"
#include "gpu/any_row.h"
#include "gpu/sweep.h"
#include "gpu/team.h"
#include "ops/products/params.h"

namespace kp::gpu {

// With few tokens, whole tiles would be too few to fill the chip. A block's warps then take slices
// of k, and its tile is that many times smaller each way.
template <int kSliceCount>
struct TileShape {
  static constexpr int kSlices = kSliceCount, kTokens = 64 / kSlices, kRows = 128 / kSlices;

  // With a gating, the gates fill the first half of a token's sums and the ups the rest.
  using Sums = float[kSlices][kTokens][kRows + 4];

  static KP_INLINE int columns(const GroupGemmParams& p) { return p.gating ? kRows / 2 : kRows; }
  static KP_INLINE int64_t most_runs(const GroupGemmParams& p) {  // of tokens
    return least(p.m, p.m / kTokens + p.groups);
  }
  static dim3 grid(const GroupGemmParams& p) {
    return {blocks_for(p.n, columns(p)), blocks_for(most_runs(p), 1)};
  }
};

// Calls visit(group, first token, end token) with a group for each thread, and for a few that do
// not exist and have no tokens. It stops when that returns true for all threads.
template <typename Visit>
KP_DEVICE void each_group(const GroupGemmParams& p, const Visit& visit) {
  int64_t tokens = 0;
#pragma unroll 1
  for (int64_t first = -p.first_group; first < p.groups; first += blockDim.x) {
    const int64_t group = first + threadIdx.x;
    const int64_t count = group < p.groups ? least(most<int64_t>(p.count(group), 0), p.m) : 0;
    const RunningSum<int64_t> sums = block_running_sum(count);
    const int64_t start = least(tokens + sums.before, p.m);
    if (visit(group, start, group < 0 ? start : least(start + count, p.m))) return;
    tokens = least(tokens + sums.total, p.m);
  }
}

KP_DEVICE float gated(const Gating& how, int64_t group, float gate, float up) {
  if (how.kind == Gating::Kind::clamped) return activate(how.clamp_of(group), gate, up);
  if (how.activation == Activation::silu) return silu(gate) * up;
  if (how.activation == Activation::gelu) return activate<Activation::gelu>(gate) * up;
  return activate<Activation::gelu_tanh>(gate) * up;
}

template <typename S>
struct ProductTile {
  int64_t group, first_token, first_column;
  int tokens, columns;

  // The row of the weights that gives a sum, or -1.
  KP_DEVICE int64_t weight_row(const GroupGemmParams& p, int sum) const {
    const int column = sum & (S::columns(p) - 1);
    return column < columns ? p.gating.row_of(first_column + column, sum != column) : -1;
  }

  KP_DEVICE void finish(const GroupGemmParams& p, const typename S::Sums& sums) const {
    const int fours = S::columns(p) / 4;
#pragma unroll 1
    for (int item = threadIdx.x; item < tokens * fours; item += blockDim.x) {
      const int token = item / fours, column = item % fours * 4;
      if (column >= columns) continue;
      const Pack<float> x = total(p, sums, token, column);
      const Pack<float> up = p.gating ? total(p, sums, token, column + S::kRows / 2) : x;
      float y[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) y[i] = p.gating ? gated(p.gating, group, x[i], up[i]) : x[i];
      store(p.out[first_token + token] + (first_column + column), y, columns - column);
    }
  }

 private:
  KP_DEVICE Pack<float> total(const GroupGemmParams& p, const typename S::Sums& sums, int token,
                              int first) const {
    Pack<float> x = Pack<float>::load<true>(sums[0][token] + first);
#pragma unroll
    for (int slice = 1; slice < S::kSlices; ++slice) {
      const Pack<float> more = Pack<float>::load<true>(sums[slice][token] + first);
      x = Pack<float>::rounded([&](int i) { return x[i] + more[i]; });
    }
    if (!p.b.bias) return x;
    return Pack<float>::rounded([&](int i) {
      const int64_t row = weight_row(p, first + i);
      return row < 0 ? 0 : x[i] + read_element(p.b.bias_at(group, row));
    });
  }
};

// It has no tokens if there are not so many runs. All of a block's threads must make the call.
template <typename S>
KP_DEVICE ProductTile<S> find_tile(const GroupGemmParams& p, int64_t run, int64_t first_column) {
  const auto tile_of = [&](int64_t group, int64_t first, int64_t end) {
    return ProductTile<S>{group, first, first_column,
                          static_cast<int>(least<int64_t>(end - first, S::kTokens)),
                          static_cast<int>(least<int64_t>(p.n - first_column, S::columns(p)))};
  };
  if (!p.counts) return tile_of(0, run * S::kTokens, p.m);
  __shared__ ProductTile<S> found;
  each_group(p, [&](int64_t group, int64_t first, int64_t end) {
    const int tiles = divide_up(end - first, S::kTokens);
    const RunningSum<int> sums = block_running_sum(tiles);
    if (const int64_t own = run - sums.before; own >= 0 && own < tiles) {
      found = tile_of(group, first + own * S::kTokens, end);
    }
    return (run -= sums.total) < 0;
  });
  __syncthreads();
  return run < 0 ? found : ProductTile<S>{};
}

// Calls work(tile) for each of this block's.
template <typename S, typename Work>
KP_DEVICE void for_tiles(const GroupGemmParams& p, const Work& work) {
  follow_earlier_launch();
  const int64_t each = S::columns(p);
  for (int64_t run = blockIdx.y; run < S::most_runs(p); run += gridDim.y) {
    for (int64_t first = each * blockIdx.x; first < p.n; first += each * gridDim.x) {
      const ProductTile<S> tile = find_tile<S>(p, run, first);
      if (tile.tokens <= 0) return;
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

// Each of these returns false, with nothing written, for a call that does not suit it.

// On matrix instructions, for tokens of 16 bits or FP8, in aligned rows of whole packs.
bool matrix_product(const Launcher&, const GroupGemmParams&);

// On an H100, for dense arrays with many tokens.
bool hopper_product(const Launcher&, const GroupGemmParams&, void* scratch);
int64_t hopper_scratch_bytes(const GroupGemmParams&);

}  // namespace kp::gpu
