// The state stays in registers. Eight lanes share two columns, and a block has 32 columns of one
// head. The tokens pass through shared memory a few at a time, and the next few are on their way.
#include "gpu/any_row.h"
#include "gpu/sweep.h"
#include "gpu/team.h"
#include "ops/delta_rule/params.h"
#ifdef KP_MATRIX
#include "ops/delta_rule/gpu/chunk.h"
#endif

namespace kp::gpu {

constexpr int kParts = 8, kDeltaColumns = 32, kDeltaThreads = kParts * kDeltaColumns / 2;
constexpr int kStagedTokens = 8, kPairsOfTeam = kTeam / kParts;

template <int kRows>
struct StagedTokens {
  Pack<float> vectors[2 * kStagedTokens][2 * kRows];  // each token's q, and then its k
  float2 v[kStagedTokens][kDeltaColumns / 2], out[kStagedTokens][kDeltaColumns / 2];
  float decays[kStagedTokens], betas[kStagedTokens];
};

// Moves a block's tokens in and out. kRows lanes take a vector. The four teams also take the
// values, the decays, the betas and the results.
template <int kRows>
class TokenMover {
  static constexpr int kAtOnce = kDeltaThreads / kRows, kEights = kDeltaColumns / 8;
  static constexpr int kPasses = divide_up(2 * kStagedTokens, kAtOnce);

 public:
  KP_DEVICE TokenMover(const DeltaRuleParams& p, int64_t head, int64_t first_column)
      : p_(p),
        head_(head),
        key_head_(head / p.group),
        column_(first_column + 8 * (lane() % kEights)) {}

  KP_DEVICE void fetch_tokens(int64_t first, int64_t count) {
    const AnyHeads& source = threadIdx.x / kRows % 2 ? p_.k : p_.q;
    const int row = threadIdx.x % kRows * 8;
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const int token = vector(pass) / 2;
      const bool exists = token < count && token < kStagedTokens;
      vectors_[pass] =
          fetch(source.at(first + token, key_head_) + row, exists ? p_.key_size - row : 0);
    }
    if (const int token = lane() / kEights; team() == 0) {
      const int64_t left = token < count ? p_.value_size - column_ : 0;
      other_ = fetch(p_.v.at(first + token, head_) + column_, left);
    } else if (team() < 3 && lane() < count && lane() < kStagedTokens) {
      other_.halves[0].word[0] =
          fetch_element((team() == 1 ? p_.g : p_.beta)[first + lane()] + head_);
    }
  }

  KP_DEVICE void stage(StagedTokens<kRows>& to, int count) const {
    const bool is_key = threadIdx.x / kRows % 2;
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      if (pass * kAtOnce >= 2 * count) break;
      const Eight x = widen(is_key ? p_.k.type : p_.q.type, vectors_[pass]);
      float squares = 0, scale = is_key ? 1 : p_.scale;
#pragma unroll
      for (int i = 0; i < 8; ++i) squares = fmaf(x[i], x[i], squares);
      if (p_.normalises) scale *= rsqrtf(team_reduce(squares, Sum{}, kRows) + kL2NormEps);
#pragma unroll
      for (int half = 0; half < 2 && vector(pass) < 2 * kStagedTokens; ++half) {
        to.vectors[vector(pass)][threadIdx.x % kRows * 2 + half] =
            Pack<float>::rounded([&](int i) { return x[4 * half + i] * scale; });
      }
    }
    const uint32_t scalar = other_.halves[0].word[0];
    if (team() == 0) {
      const Eight v = widen(p_.v.type, other_);
#pragma unroll
      for (int i = 0; i < 4; ++i) own_pairs(to.v)[i] = {v[2 * i], v[2 * i + 1]};
    } else if (lane() < count) {
      if (team() == 1) to.decays[lane()] = expf(widen(p_.g.type, scalar));
      if (team() == 2) to.betas[lane()] = widen(p_.beta.type, scalar);
    }
  }

  KP_DEVICE void write(StagedTokens<kRows>& from, int64_t first, int count, bool is_padding) const {
    if (team() != 3 || lane() / kEights >= count) return;
    Eight out{};
#pragma unroll
    for (int i = 0; i < 4 && !is_padding; ++i) {
      const float2 pair = own_pairs(from.out)[i];
      out.x[2 * i] = pair.x, out.x[2 * i + 1] = pair.y;
    }
    store(p_.out.at(first + lane() / kEights, head_) + column_, out, p_.value_size - column_);
  }

 private:
  static KP_DEVICE int team() { return threadIdx.x / kTeam; }
  static KP_DEVICE int lane() { return threadIdx.x % kTeam; }
  static KP_DEVICE int vector(int pass) { return pass * kAtOnce + threadIdx.x / kRows; }
  static KP_DEVICE float2* own_pairs(float2 (*rows)[kDeltaColumns / 2]) {
    return rows[lane() / kEights] + lane() % kEights * 4;
  }

  const DeltaRuleParams& p_;
  const int64_t head_, key_head_, column_;
  RawEight vectors_[kPasses], other_{};
};

template <int kRows>  // of a lane: four in each 32, so that its loads share no bank
class DeltaBlock {
 public:
  KP_DEVICE DeltaBlock(const DeltaRuleParams& p, StagedTokens<kRows>& shared, int64_t head,
                       int64_t first_column)
      : p_(p), shared_(shared), head_(head), first_column_(first_column) {}

  KP_DEVICE void run(int64_t n) {
    const Sequences& s = p_.sequences;
    const TokenRun tokens = s.run(n);
    const int64_t slot = s.slot(n, s.last_accepted(n));
    TokenMover<kRows> mover(p_, head_, first_column_);
    move_state<false>(p_.initial, slot);
#pragma unroll 1
    for (int64_t first = -kStagedTokens; first < tokens.count; first += kStagedTokens) {
      const int count = first < 0 ? 0 : least<int64_t>(kStagedTokens, tokens.count - first);
      const int64_t next = first + kStagedTokens;
      if (slot >= 0 && count > 0) mover.stage(shared_, count);
      if (slot >= 0 && next < tokens.count)
        mover.fetch_tokens(tokens.first + next, tokens.count - next);
      if (count == 0) continue;
      __syncthreads();
      if (slot >= 0) steps(n, first, count);
      __syncthreads();
      mover.write(shared_, tokens.first + first, count, slot < 0);
    }
    if (!p_.keeps_each_token) move_state<true>(p_.final, slot);
  }

 private:
  static KP_DEVICE int part() { return threadIdx.x % kTeam / kPairsOfTeam; }
  static KP_DEVICE int pair() {
    return threadIdx.x / kTeam * kPairsOfTeam + threadIdx.x % kPairsOfTeam;
  }
  static KP_DEVICE int row_of(int i) {
    return i / 4 * 4 * kParts + i % 4;
  }  // from the part's first

  template <bool kSaves>
  KP_DEVICE void move_state(const DeltaStates& states, int64_t slot) {
    const int64_t column = first_column_ + 2 * pair(), columns = p_.value_size - column;
    const int rows = states.data && slot >= 0 && columns > 0 ? p_.key_size - 4 * part() : 0;
    char* const own = reinterpret_cast<char*>(states.at(slot, head_, 4 * part()) + column);
    const bool is_pair = columns > 1 && (reinterpret_cast<intptr_t>(own) | states.row) % 8 == 0;
    const auto each_row = [&](const auto& move) {
      char* at = own;  // it steps, or each row's address would be kept in registers
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        if (!kSaves) state_[i] = {0, 0};
        if (row_of(i) < rows) move(state_[i], at);
        at += (row_of(i + 1) - row_of(i)) * states.row;
      }
    };
    const auto move = [](auto& held, char* at) {
      auto& kept = *reinterpret_cast<decltype(&held)>(at);
      kSaves ? kept = held : held = kept;
    };
    if (is_pair) return each_row(move);
    each_row([&](float2& held, char* at) {
      move(held.x, at);
      if (columns > 1) move(held.y, at + sizeof(float));
    });
  }

  KP_DEVICE float2 dot(const Pack<float>* vector) const {
    float x[2] = {}, y[2] = {};
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const float factor = vector[i / 4][i % 4];
      x[i % 2] = fmaf(state_[i].x, factor, x[i % 2]),
            y[i % 2] = fmaf(state_[i].y, factor, y[i % 2]);
    }
    float2 sums{x[0] + x[1], y[0] + y[1]};
#pragma unroll
    for (int mask = kPairsOfTeam; mask < kTeam; mask *= 2) {
      sums.x += shuffle_xor(sums.x, mask), sums.y += shuffle_xor(sums.y, mask);
    }
    return sums;
  }

  template <bool kIsWhole>  // no row lies past the last
  KP_DEVICE float2 step(int t) {
    Pack<float> q[kRows / 4], k[kRows / 4];
#pragma unroll
    for (int i = 0; i < kRows / 4; ++i) k[i] = shared_.vectors[2 * t + 1][i * kParts + part()];
    const float decay = shared_.decays[t], beta = shared_.betas[t];
    const float2 v = shared_.v[t][pair()], known = dot(k);
    const float2 change{fmaf(known.x, -decay, v.x) * beta, fmaf(known.y, -decay, v.y) * beta};
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const float key = k[i / 4][i % 4];
      state_[i] = {fmaf(change.x, key, state_[i].x * decay),
                   fmaf(change.y, key, state_[i].y * decay)};
      // Such a row would make NaN of an infinite change.
      if (!kIsWhole && row_of(i) + 4 * part() >= p_.key_size) state_[i] = {0, 0};
    }
#pragma unroll
    for (int i = 0; i < kRows / 4; ++i) q[i] = shared_.vectors[2 * t][i * kParts + part()];
    return dot(q);
  }

  KP_DEVICE void steps(int64_t n, int64_t first, int count) {
    constexpr int kOverlapped = kRows > 16 ? 1 : 4;
    if (count == kStagedTokens && p_.key_size == kParts * kRows && !p_.keeps_each_token) {
      // With no branch or store between them, one step's shuffles overlap the next one's products.
      float2 own{};
#pragma unroll kOverlapped
      for (int t = 0; t < kStagedTokens; ++t) {
        const float2 out = step<true>(t);
        own = {t == part() ? out.x : own.x, t == part() ? out.y : own.y};
      }
      shared_.out[part()][pair()] = own;
      return;
    }
#pragma unroll 1
    for (int t = 0; t < count; ++t) {
      const float2 out = step<false>(t);
      if (part() == 0) shared_.out[t][pair()] = out;
      if (p_.keeps_each_token) move_state<true>(p_.final, p_.sequences.slot(n, first + t));
    }
  }

  const DeltaRuleParams& p_;
  StagedTokens<kRows>& shared_;
  const int64_t head_, first_column_;
  float2 state_[kRows];
};

template <int kRows, typename IsDue>
KP_DEVICE void follow_strips(const DeltaRuleParams& p, const IsDue& is_due) {
  __shared__ StagedTokens<kRows> shared;
  const int64_t strips = divide_up(p.value_size, kDeltaColumns);
  for (int64_t n = blockIdx.y; n < p.sequences.runs(); n += gridDim.y) {
    for (int64_t item = blockIdx.x; item < strips * p.v.heads.count; item += gridDim.x) {
      const int64_t head = item / strips, first_column = item % strips * kDeltaColumns;
      if (is_due(n, head, first_column)) DeltaBlock<kRows>(p, shared, head, first_column).run(n);
    }
  }
}

template <int kRows>
__global__ KP_BOUNDS(kDeltaThreads,
                     kRows > 16 ? 1 : 3) void follow_delta_rule(const DeltaRuleParams p) {
  follow_strips<kRows>(p, [](auto...) { return true; });
}

#ifdef KP_MATRIX
// In a chunk's products, a NaN or an infinity reaches earlier tokens, and a factor may overflow.
// Either shows in the strip's last token, or in its final state, so such strips are found there and
// redone.
__global__ KP_BOUNDS(kDeltaThreads, 2) void redo_spoilt_chunks(const DeltaRuleParams p) {
  static_assert(kDeltaColumns == kTeam);
  follow_earlier_launch();
  follow_strips<kChunkKeys / kParts>(p, [&](int64_t n, int64_t head, int64_t first_column) {
    const TokenRun tokens = p.sequences.run(n);
    const int64_t column = first_column + threadIdx.x % kTeam;
    const bool exists = tokens.count > 0 && column < p.value_size;
    float last =
        exists ? read_element(p.out.at(tokens.first + tokens.count - 1, head) + column) : 0;
    if (const int64_t slot = p.sequences.slot(n); exists && p.final.data && slot >= 0)
      last += p.final.at(slot, head)[column];
    return team_reduce(int{!(fabsf(last) < kInfinity)}, Max{});
  });
}
#endif

}  // namespace kp::gpu

int64_t kp::delta_rule_scratch_bytes(const DeltaRuleParams&) { return 0; }

void kp::delta_rule(const DeltaRuleParams& p, const Context& context) {
  using namespace gpu;
  const Launcher launch(p.op, context);
  const int64_t items = divide_up(p.value_size, kDeltaColumns) * p.v.heads.count;
  const Geometry geometry{dim3(blocks_for(items, 1), blocks_for(p.sequences.count, 1)),
                          kDeltaThreads};
#ifdef KP_MATRIX
  if (p.is_chunked && delta_rule_in_chunks(launch, p)) {
    return launch(redo_spoilt_chunks, following(geometry), p);
  }
#endif
  const auto kernel = p.key_size <= 32    ? follow_delta_rule<4>
                      : p.key_size <= 128 ? follow_delta_rule<16>
                                          : follow_delta_rule<32>;
  launch(kernel, geometry, p);
}
