// A warp takes 16 rows of the weights. They go from memory to its registers and unpack there, 128
// of k at a time. The tokens wait in shared memory, in the order that the weights come out in.
#ifdef KP_MATRIX
#include "ops/products/gpu/tile.h"
#ifdef __HIP__
#include "gpu/hip/mfma.h"
#else
#include "gpu/cuda/mma.h"
#endif

namespace kp::gpu {

// 16 rows of weights times a few tokens, over 32 of k. Four lanes hold eight of k each.
struct Fragments {
#ifdef __HIP__
  static constexpr int kLanes = 64, kRows = 1, kTokens = 16, kTokenPacks = 17;
  static KP_DEVICE int quarter() { return threadIdx.x % kLanes / 16; }
  static KP_DEVICE int token() { return threadIdx.x % 16; }
  static KP_DEVICE int row(int) { return token(); }
  static KP_DEVICE int row_of_sum(int j) { return 4 * quarter() + j; }
  static KP_DEVICE int token_of_sum(int) { return token(); }

  template <typename T>
  static KP_DEVICE void multiply(float (&sums)[4], const Pack<Half>* weights, const Pack<Half>& x) {
    Vector<float, 4> held{sums[0], sums[1], sums[2], sums[3]};
#pragma unroll
    for (int word = 0; word < 4; word += kMfmaWords) {
      held = multiply_add<T>(held, weights->word + word, x.word + word);
    }
#pragma unroll
    for (int j = 0; j < 4; ++j) sums[j] = held[j];
  }
#else
  static constexpr int kLanes = 32, kRows = 2, kTokens = 8, kTokenPacks = 20;
  static KP_DEVICE int quarter() { return threadIdx.x % 4; }
  static KP_DEVICE int token() { return threadIdx.x % kLanes / 4; }
  static KP_DEVICE int row(int i) { return token() + 8 * i; }
  static KP_DEVICE int row_of_sum(int j) { return row(j / 2); }
  static KP_DEVICE int token_of_sum(int j) { return 2 * quarter() + j % 2; }

  template <typename T>
  static KP_DEVICE void multiply(float (&sums)[4], const Pack<Half>* w, const Pack<Half>& x) {
#pragma unroll
    for (int i = 0; i < 4; i += 2) {
      const Pack<Half> a{{w[0].word[i], w[1].word[i], w[0].word[i + 1], w[1].word[i + 1]}};
      multiply_eight<T>(sums, sums + 2, a, x.word + i);
    }
  }
#endif
};

constexpr int kProductThreads = kTileRows / 16 * Fragments::kLanes;

// FP8 becomes 256 times smaller, which its scale makes up for.
template <typename T>
KP_DEVICE Pack<Half> unpack_fp8(const uint32_t* words) {
  Pack<Half> pack;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const uint32_t pair = small_halves_of_fp8(words[i / 2] >> i % 2 * 16);
    pack.word[i] = std::is_same_v<T, Half> ? pair : T::pair(Half::low(pair), Half::high(pair));
  }
  return pack;
}

template <typename T, int kBits>  // of a weight
class MatrixBlock {
  using F = Fragments;
  static constexpr int kLoads = kBits / 4, kPerLoad = 4 / kLoads;  // fragments of eight

 public:
  struct Shared {
    union {
      Pack<Half> tokens[kTileTokens][F::kTokenPacks];
      TileSums sums;
    };
    float of_tokens[kTileTokens];
    const char* inputs[kTileTokens];
  };

  KP_DEVICE MatrixBlock(const ProductPlan& p, const ProductTile& tile, Shared& shared)
      : p_(p), tile_(tile), shared_(shared) {}

  KP_DEVICE void run() {
    if (const int own = threadIdx.x; own < tile_.tokens) {
      shared_.inputs[own] = p_.input(tile_.first_token + own).data;
    }
    fetch(0);
#pragma unroll 1
    for (int64_t first = 0; first < p_.k; first += kScaledBlock) {
      __syncthreads();
      stage_tokens(first);
      Pack<Half> weights[4][F::kRows];
      unpack(weights);
      fetch(first + kScaledBlock);
      __syncthreads();
      multiply(weights, first / kScaledBlock);
    }
    __syncthreads();
#pragma unroll
    for (int t = 0; t < kTileTokens / F::kTokens; ++t) {
#pragma unroll
      for (int j = 0; j < 4 && t * F::kTokens < tile_.tokens; ++j) {
        shared_.sums[t * F::kTokens + F::token_of_sum(j)][first_row() + F::row_of_sum(j)] =
            sums_[t][j];
      }
    }
    __syncthreads();
    tile_.finish(p_, shared_.sums);
  }

 private:
  static KP_DEVICE int first_row() { return threadIdx.x / F::kLanes * 16; }

  // Where in a block of k a lane's fragment begins.
  static KP_DEVICE int place(int fragment, int quarter) {
    return ((fragment / kPerLoad * 4 + quarter) * kPerLoad + fragment % kPerLoad) * 8;
  }

  KP_DEVICE void fetch(int64_t first) {
#pragma unroll
    for (int i = 0; i < F::kRows; ++i) {
      const int64_t row = tile_.weight_row(p_, first_row() + F::row(i));
#pragma unroll
      for (int load = 0; load < kLoads; ++load) {
        const int64_t at = first + place(load * kPerLoad, F::quarter());
        const int64_t bytes = row < 0 ? 0 : (p_.k - at) * kBits / 8;
        raw_[i][load] =
            load_words<4, kBits == 16 ? 2 : 1>(p_.b.at(tile_.group, row) + at * kBits / 8, bytes);
        if (kBits == 4)
          exponents_[i] = bytes > 0 ? p_.b.exponents_at(tile_.group, row)[at / kMxBlock] : 0;
      }
    }
  }

  KP_DEVICE void unpack(Pack<Half> (&weights)[4][F::kRows]) const {
#pragma unroll
    for (int item = 0; item < 4 * F::kRows; ++item) {
      const int f = item % 4, i = item / 4;
      const uint32_t* words = raw_[i][f / kPerLoad].word + f % kPerLoad * kLoads;
      if constexpr (kBits == 16) weights[f][i] = {{words[0], words[1], words[2], words[3]}};
      if constexpr (kBits == 8) weights[f][i] = unpack_fp8<T>(words);
      if constexpr (kBits == 4) {
        const float power = power_of(exponents_[i]);
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          const uint32_t pair = small_halves_of_fp4(words[0] >> 8 * j);
          weights[f][i].word[j] =
              T::pair(Half::low(pair) * 0x1p14f * power, Half::high(pair) * 0x1p14f * power);
        }
      }
    }
  }

  KP_DEVICE void stage_tokens(int64_t first) const {
    const bool is_fp8 = kBits == 8 && p_.a.type == Float::fp8;
    const int padded = divide_up(tile_.tokens, F::kTokens) * F::kTokens;
#pragma unroll 1
    for (int item = threadIdx.x; item < 16 * padded; item += kProductThreads) {
      const int token = item / 16, pack = item % 16;
      const int64_t at = first + place(pack / 4, pack % 4);
      const int64_t left = token < tile_.tokens ? p_.k - at : 0;
      const char* row = left > 0 ? shared_.inputs[token] : nullptr;
      if (is_fp8) {
        shared_.tokens[token][pack] = unpack_fp8<T>(load_words<2, 1>(row + at, left).word);
      } else {
        const Pack<float> x = load_words<4, 2>(row + 2 * at, 2 * left);
        shared_.tokens[token][pack] = {{x.word[0], x.word[1], x.word[2], x.word[3]}};
      }
    }
    if (const int own = threadIdx.x; kBits == 8 && own < padded) {
      const int64_t token = tile_.first_token + least(own, tile_.tokens - 1);
      shared_.of_tokens[own] =
          p_.a_scales.at(0, token, first / kScaledBlock) * (is_fp8 ? 65536 : 256);
    }
  }

  KP_DEVICE void multiply(const Pack<Half> (&weights)[4][F::kRows], int64_t block) {
    float of_rows[4];
#pragma unroll
    for (int j = 0; kBits == 8 && j < 4; ++j) {
      const int64_t row = tile_.weight_row(p_, first_row() + F::row_of_sum(j));
      const bool repeats = F::kRows == 2 && j % 2;
      of_rows[j] = repeats ? of_rows[j & 2] : row < 0 ? 0 : p_.b.scales.at(tile_.group, row, block);
    }
#pragma unroll
    for (int t = 0; t < kTileTokens / F::kTokens; ++t) {
      if (t * F::kTokens >= tile_.tokens) break;
      float part[4] = {};
#pragma unroll
      for (int f = 0; f < 4; ++f) {
        const Pack<Half> x = shared_.tokens[t * F::kTokens + F::token()][4 * f + F::quarter()];
        F::multiply<T>(part, weights[f], x);
      }
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const float scale =
            kBits == 8 ? of_rows[j] * shared_.of_tokens[t * F::kTokens + F::token_of_sum(j)] : 1;
        sums_[t][j] = fmaf(part[j], scale, sums_[t][j]);
      }
    }
  }

  const ProductPlan& p_;
  const ProductTile& tile_;
  Shared& shared_;
  Pack<float> raw_[F::kRows][kLoads];
  uint32_t exponents_[F::kRows] = {};
  float sums_[kTileTokens / F::kTokens][4] = {};
};

template <typename T, int kBits>
__global__ __launch_bounds__(kProductThreads) void multiply_tiles(const ProductPlan p) {
  __shared__ typename MatrixBlock<T, kBits>::Shared shared;
  for_tiles(p, [&](const ProductTile& tile) { MatrixBlock<T, kBits>(p, tile, shared).run(); });
}

ProductKernel matrix_product(const GroupGemmParams& p, unsigned& threads) {
  threads = kProductThreads;
  if (p.b.exponents) return multiply_tiles<BFloat, 4>;
  if (p.a.type == Float::bf16) {
    return p.b.type == Float::fp8 ? multiply_tiles<BFloat, 8> : multiply_tiles<BFloat, 16>;
  }
  return p.b.type == Float::fp8 ? multiply_tiles<Half, 8> : multiply_tiles<Half, 16>;
}

}  // namespace kp::gpu
#endif
