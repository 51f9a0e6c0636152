// Attention without matrix instructions. For each tile of keys, a thread first scores one key
// against all the rows, and then sums eight columns of a share of the values. Each element of K
// and V is read once, by the thread that uses it, so neither passes through shared memory.
#include "gpu/any_row.h"
#include "gpu/team.h"
#include "ops/attention/gpu/columns.h"
#include "ops/attention/gpu/kernels.h"
#include "ops/attention/gpu/work.h"

namespace kp::gpu {

constexpr int kPlainKeys = 128, kPlainThreads = kPlainKeys, kPlainTeams = kPlainThreads / kTeam;

template <typename T, int kRows>
struct PlainBlock {
  struct Shared {
    Work work;
    Pack<float> queries[kMaxHeadSize / 4][kRows];
    Pack<float> exchange[2][kPlainThreads];
    alignas(16) float weights[kRows][kPlainKeys];  // the scores, at first
    const char* values[kPlainKeys];
    Softmax states[kRows];
    float factors[kRows];
  };

  const Plan& p;
  Shared& shared;
  int own, packs, shares;
  float sums[kRows][8];

  KP_DEVICE void load_cached(float (&to)[8], const char* row, int column, bool aligned,
                             int64_t stride = 1) const {
    if (!p.has_fp8_cache) {
      return load_columns(to, reinterpret_cast<const T*>(row) + column * stride, aligned, stride);
    }
    const Eight x = load_fp8(row + column);
#pragma unroll
    for (int i = 0; i < 8; ++i) to[i] = x[i];
  }

  KP_DEVICE void load_queries() const {
    const int row = own % kRows;
    const T* query = row < shared.work.rows ? shared.work.row(row).template in<T>(p.q) : nullptr;
    for (int pack = own / kRows; pack < p.head_size / 8; pack += kPlainThreads / kRows) {
      float x[8] = {};
      if (query) load_columns(x, query + pack * 8, p.q_aligned);
      shared.queries[2 * pack][row] = Pack<float>::rounded([&](int i) { return x[i]; });
      shared.queries[2 * pack + 1][row] = Pack<float>::rounded([&](int i) { return x[4 + i]; });
    }
    if (own < kRows) shared.states[own] = Softmax::of_nothing();
  }

  KP_DEVICE void score(int64_t first) const {
    const Key key = shared.work.key(p, first + own);
    float scores[kRows] = {};
#pragma unroll 2
    for (int pack = 0; key.k && pack < p.head_size / 8; ++pack) {
      float x[8];
      load_cached(x, key.k, pack * 8, p.qk_aligned);
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        const Pack<float> q[] = {shared.queries[2 * pack][row], shared.queries[2 * pack + 1][row]};
#pragma unroll
        for (int i = 0; i < 8; ++i) scores[row] = fmaf(q[i / 4][i % 4], x[i], scores[row]);
      }
    }
    shared.values[own] = key.v;
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const float score = scores[row] * p.factors.fold;
      shared.weights[row][own] = !key.seen_by.has(row) ? -kInfinity
                                 : p.cap               ? capped(score, p.cap)
                                                       : score;
    }
  }

  // A team takes a row, and each of its lanes four keys.
  KP_DEVICE void weigh() const {
    const float gain = p.factors.gain;
    for (int row = own / kTeam; row < kRows; row += kPlainTeams) {
      auto& four = reinterpret_cast<Pack<float>*>(shared.weights[row])[own % kTeam];
      const Pack<float> s = four;
      Softmax state{shuffle(own % kTeam ? 0 : shared.states[row].max, 0), 0};
      const float factor =
          state.raise(team_reduce(fmaxf(fmaxf(s[0], s[1]), fmaxf(s[2], s[3])), Max{}), gain);
      const Pack<float> w = four =
          Pack<float>::rounded([&](int i) { return state.weight(s[i], gain); });
      const float sum = team_reduce((w[0] + w[1]) + (w[2] + w[3]), Sum{});
      if (own % kTeam == 0) {
        shared.states[row] = {state.max, fmaf(shared.states[row].sum, factor, sum)};
        shared.factors[row] = factor;
      }
    }
  }

  KP_DEVICE void accumulate(int keys) {
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
#pragma unroll
      for (int i = 0; i < 8; ++i) sums[row][i] *= shared.factors[row];
    }
    if (own / packs >= shares) return;
    const int64_t stride = p.v_column_stride / static_cast<int>(sizeof(T));
#pragma unroll 2
    for (int key = own / packs; key < keys; key += shares) {
      const char* value = shared.values[key];
      if (!value) continue;
      float x[8];
      load_cached(x, value, own % packs * 8, p.v_aligned, stride);
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        const float weight = shared.weights[row][key];
#pragma unroll
        for (int i = 0; i < 8; ++i) sums[row][i] = fmaf(weight, x[i], sums[row][i]);
      }
    }
  }

  KP_DEVICE void write_rows() {
    const int shares_with_keys = least<int64_t>(shares, shared.work.end - shared.work.begin);
#pragma unroll 1
    for (int index = 0; index < shared.work.rows; ++index) {
      add_shares(sums[0], shared.exchange, packs, shares_with_keys);
      if (own < packs) {
        write_row<T, 8>(p, shared.work, index, shared.states[index], own == 0, sums[0],
                        [&](int) { return own * 8; });
      }

      // Registers cannot be indexed, so the next row moves up.
#pragma unroll
      for (int i = 0; i < (kRows - 1) * 8; ++i) sums[i / 8][i % 8] = sums[i / 8 + 1][i % 8];
    }
  }
};

template <typename T, int kRows>
__global__ __launch_bounds__(kPlainThreads) void attend_plainly(const Plan p) {
  using Block = PlainBlock<T, kRows>;
  __shared__ typename Block::Shared shared;
  if (threadIdx.x == 0) shared.work.template find<kPlainKeys>(p);
  __syncthreads();
  if (shared.work.rows == 0) return;

  const int packs = p.value_size / 8;
  Block block{p, shared, static_cast<int>(threadIdx.x), packs, kPlainThreads / packs, {}};
  block.load_queries();
  __syncthreads();
  for (int64_t first = shared.work.begin; first < shared.work.end; first += kPlainKeys) {
    block.score(first);
    __syncthreads();
    block.weigh();
    __syncthreads();
    block.accumulate(least<int64_t>(shared.work.end - first, kPlainKeys));
    __syncthreads();
  }
  block.write_rows();
}

AttentionKernel plain_attention(const AttentionParams& p) {
  constexpr int kFewRows = 2, kManyRows = 8, kResident = 4;
  AttentionKernel kernel{};
  with_type(p.dtype, [&](auto type) {
    using T = decltype(type);
    kernel =
        usual_rows(p) <= kFewRows
            ? AttentionKernel{attend_plainly<T, kFewRows>, kFewRows, kPlainThreads, kResident, 0}
            : AttentionKernel{attend_plainly<T, kManyRows>, kManyRows, kPlainThreads, kResident, 0};
  });
  return kernel;
}

}  // namespace kp::gpu
