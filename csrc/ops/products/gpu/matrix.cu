// A warp takes 16 rows of the weights. They go from memory to its registers and unpack there, 128
// of k at a time. The tokens wait in shared memory, in the order that the weights come out in. All
// that a step needs is fetched during the step before.
#ifdef KP_MATRIX
#include <string_view>

#include "gpu/alignment.h"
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

constexpr int kProductThreads = TileShape<1>::kRows / 16 * Fragments::kLanes;

// FP8 becomes kFp8Shrinks times smaller, which its scale makes up for.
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

template <typename T, int kBits, typename S>  // kBits of a weight
class MatrixBlock {
  using F = Fragments;
  static constexpr int kLoads = kBits / 4, kPerLoad = 4 / kLoads;  // fragments of eight
  static constexpr int kStep = S::kSlices * kScaledBlock;          // of k
  static constexpr int kSlots = S::kSlices * S::kTokens;           // a token's part in a slice
  static constexpr int kStagedPacks = 16 * kSlots / kProductThreads;

 public:
  struct Shared {
    union {
      Pack<Half> slots[kSlots][F::kTokenPacks];
      typename S::Sums sums;
    };
    float of_slots[kSlots], of_rows[S::kSlices * S::kRows];
    const char* inputs[S::kTokens];
  };

  KP_DEVICE MatrixBlock(const GroupGemmParams& p, const ProductTile<S>& tile, Shared& shared)
      : p_(p), tile_(tile), shared_(shared), k_(p.k) {}

  KP_DEVICE void run() {
#pragma unroll
    for (int i = 0; i < F::kRows; ++i) rows_[i] = tile_.weight_row(p_, first_row() + F::row(i));
    fetch_weights(0);
    if (kBits == 8) find_factors();
    if (const int own = threadIdx.x; own < tile_.tokens) {
      shared_.inputs[own] = p_.input(tile_.first_token + own).data;
    }
    __syncthreads();
    fetch_tokens(0);
#pragma unroll 1
    for (int first = 0; first < k_; first += kStep) {
      stage_tokens();
      Pack<Half> weights[4][F::kRows];
      unpack(weights);
      fetch_weights(first + kStep), fetch_tokens(first + kStep);
      __syncthreads();
      multiply(weights);
      __syncthreads();
    }
#pragma unroll
    for (int t = 0; t < S::kTokens / F::kTokens; ++t) {
#pragma unroll
      for (int j = 0; j < 4 && t * F::kTokens < tile_.tokens; ++j) {
        const int token = t * F::kTokens + F::token_of_sum(j);
        shared_.sums[slice()][token][first_row() + F::row_of_sum(j)] = sums_[t][j];
      }
    }
    __syncthreads();
    tile_.finish(p_, shared_.sums);
  }

 private:
  static KP_DEVICE int first_row() { return threadIdx.x / F::kLanes * 16 % S::kRows; }
  static KP_DEVICE int slice() { return threadIdx.x / F::kLanes * 16 / S::kRows % S::kSlices; }
  static KP_DEVICE int staged_slot(int i) { return (i * kProductThreads + threadIdx.x) / 16; }
  KP_DEVICE bool has_fp8_tokens() const { return kBits == 8 && p_.a.type == Float::fp8; }

  // Where in a block of k a lane's fragment begins.
  static KP_DEVICE int place(int fragment, int quarter) {
    return ((fragment / kPerLoad * 4 + quarter) * kPerLoad + fragment % kPerLoad) * 8;
  }

  KP_DEVICE void fetch_weights(int first) {
    const int own = first + slice() * kScaledBlock + place(0, F::quarter());
#pragma unroll
    for (int i = 0; i < F::kRows; ++i) {
      const auto* from =
          reinterpret_cast<const float*>(p_.b.at(tile_.group, rows_[i]) + own / 8 * kBits);
      const int left = rows_[i] < 0 ? 0 : k_ - own;
#pragma unroll
      for (int load = 0; load < kLoads; ++load) {
        const bool exists = place(load * kPerLoad, 0) < left;
        raw_[i][load] = exists ? Pack<float>::load<true>(from + 16 * load) : Pack<float>{};
      }
      if (kBits == 4) {
        exponents_[i] = left > 0 ? p_.b.exponents_at(tile_.group, rows_[i])[own / kMxBlock] : 0;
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

  KP_DEVICE void fetch_tokens(int first) {
#pragma unroll
    for (int i = 0; i < kStagedPacks; ++i) {
      const int slot = staged_slot(i), token = slot % S::kTokens, pack = threadIdx.x % 16;
      const int at = first + slot / S::kTokens * kScaledBlock + place(pack / 4, pack % 4);
      tokens_[i] = {};
      if (token >= tile_.tokens || at >= k_) continue;
      if (has_fp8_tokens()) {
        const uint2 bytes = *reinterpret_cast<const uint2*>(shared_.inputs[token] + at);
        tokens_[i] = {{bytes.x, bytes.y}};
      } else {
        tokens_[i] =
            Pack<Half>::load<true>(reinterpret_cast<const Half*>(shared_.inputs[token]) + at);
      }
    }
    if (kBits != 8) return;
    factor_ = factors_ && first + factors_slice() * kScaledBlock < k_ ? *factors_ : 1;
    if (factors_) factors_ += factors_step_;
  }

  // FP8 has a factor for each slot and for each row of a slice. The first threads fetch the former,
  // and the next the latter.
  static KP_DEVICE int factors_slice() {
    return threadIdx.x < kSlots ? threadIdx.x / S::kTokens : (threadIdx.x - kSlots) / S::kRows;
  }
  KP_DEVICE void find_factors() {
    const bool of_token = threadIdx.x < kSlots;
    const BlockScales& scales = of_token ? p_.a_scales : p_.b.scales;
    const int token = threadIdx.x % S::kTokens;
    const int64_t row = of_token ? tile_.first_token + token
                                 : tile_.weight_row(p_, (threadIdx.x - kSlots) % S::kRows);
    const bool exists = of_token ? token < tile_.tokens : row >= 0 && factors_slice() < S::kSlices;
    if (exists && scales.data)
      factors_ = scales.address(of_token ? 0 : tile_.group, row, factors_slice());
    factors_step_ = scales.block * S::kSlices;
  }

  KP_DEVICE void stage_tokens() const {
#pragma unroll
    for (int i = 0; i < kStagedPacks; ++i) {
      const int slot = staged_slot(i);
      if (slot % S::kTokens / F::kTokens * F::kTokens >= tile_.tokens) continue;
      Pack<Half> pack = tokens_[i];
      if (has_fp8_tokens()) pack = unpack_fp8<T>(pack.word);
      shared_.slots[slot][threadIdx.x % 16] = pack;
    }
    if (const int own = threadIdx.x; kBits == 8 && own < kSlots) {
      shared_.of_slots[own] =
          factor_ * (has_fp8_tokens() ? kFp8Shrinks * kFp8Shrinks : kFp8Shrinks);
    } else if (kBits == 8 && own < kSlots + S::kSlices * S::kRows) {
      shared_.of_rows[own - kSlots] = factor_;
    }
  }

  KP_DEVICE void multiply(const Pack<Half> (&weights)[4][F::kRows]) {
    float of_rows[4];
#pragma unroll
    for (int j = 0; kBits == 8 && j < 4; ++j) {
      of_rows[j] = shared_.of_rows[slice() * S::kRows + first_row() + F::row_of_sum(j)];
    }
#pragma unroll
    for (int t = 0; t < S::kTokens / F::kTokens; ++t) {
      if (t * F::kTokens >= tile_.tokens) break;
      const int first = slice() * S::kTokens + t * F::kTokens;
      float part[4] = {};
#pragma unroll
      for (int f = 0; f < 4; ++f) {
        const Pack<Half> x = shared_.slots[first + F::token()][4 * f + F::quarter()];
        F::multiply<T>(part, weights[f], x);
      }
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const float scale =
            kBits == 8 ? of_rows[j] * shared_.of_slots[first + F::token_of_sum(j)] : 1;
        sums_[t][j] = fmaf(part[j], scale, sums_[t][j]);
      }
    }
  }

  const GroupGemmParams& p_;
  const ProductTile<S>& tile_;
  Shared& shared_;
  const int k_;
  int rows_[F::kRows];
  Pack<float> raw_[F::kRows][kLoads];
  Pack<Half> tokens_[kStagedPacks];
  uint32_t exponents_[F::kRows] = {};
  const float* factors_ = nullptr;
  int64_t factors_step_ = 0;
  float factor_ = 1, sums_[S::kTokens / F::kTokens][4] = {};
};

// Whole tiles fit twice without spills only if their weights are narrow, and on an H100.
template <int kBits, typename S>
constexpr int kResidentProducts =
    S::kSlices > 1 || (kBits < 16 && std::string_view(kArch) == "sm_90a") ? 2 : 1;

// A block takes one tile, as the state of a loop would not leave room for two blocks' registers.
template <typename T, int kBits, typename S>
__global__ KP_BOUNDS(kProductThreads,
                     (kResidentProducts<kBits, S>)) void multiply_tiles(const GroupGemmParams p) {
  using Block = MatrixBlock<T, kBits, S>;
  __shared__ typename Block::Shared shared;
  follow_earlier_launch();
  const ProductTile<S> tile =
      find_tile<S>(p, int64_t{blockIdx.z} * gridDim.y + blockIdx.y, blockIdx.x * S::columns(p));
  if (tile.tokens > 0) Block(p, tile, shared).run();
}

template <typename S>
void multiply_in(const Launcher& launch, const GroupGemmParams& p) {
  const bool has_fp8 = p.b.type == Float::fp8;
  auto kernel = has_fp8 ? multiply_tiles<Half, 8, S> : multiply_tiles<Half, 16, S>;
  if (p.a.type == Float::bf16)
    kernel = has_fp8 ? multiply_tiles<BFloat, 8, S> : multiply_tiles<BFloat, 16, S>;
  if (p.b.exponents) kernel = multiply_tiles<BFloat, 4, S>;
  dim3 grid = S::grid(p);
  grid.z = blocks_for(S::most_runs(p), grid.y);
  launch(kernel, following({grid, kProductThreads}), p);
}

bool matrix_product(const Launcher& launch, const GroupGemmParams& p) {
  const int64_t row_bytes = p.b.exponents ? p.k / 2 : p.k * size_of(p.b.type);
  if (p.a.type == Float::fp32 || p.k >= 1 << 28 || p.m > INT32_MAX || p.n >= 1 << 19) return false;
  if (!are_aligned(p.a.rows, p.b.data, p.b.group, p.b.row, row_bytes)) return false;
  constexpr int kBlocksToFill = 512;
  using Sliced = TileShape<4>;
  const dim3 whole = TileShape<1>::grid(p);
  const bool has_few_tokens =
      p.m <= (p.groups > 1 ? Sliced::kTokens / 2 * p.groups : Sliced::kTokens);
  const bool is_sliced = has_few_tokens && int64_t{whole.x} * whole.y < kBlocksToFill;
  return is_sliced ? multiply_in<Sliced>(launch, p) : multiply_in<TileShape<1>>(launch, p), true;
}

}  // namespace kp::gpu
#endif
