// The state stays in registers. Four lanes share a column, and a block has 64 columns of one head.
// Its q and k pass through shared memory, a few tokens at a time.
#include "gpu/any_row.h"
#include "gpu/sweep.h"
#include "gpu/team.h"
#include "ops/delta_rule/params.h"

namespace kp::gpu {

constexpr int kParts = 4, kDeltaColumns = 64, kDeltaThreads = kParts * kDeltaColumns;
constexpr int kStagedTokens = kDeltaThreads / kTeam;

template <int kRows>  // of a lane: each four in 16, so that its loads share no bank
class DeltaBlock {
 public:
  struct Shared {
    Pack<float> q[kStagedTokens][kRows], k[kStagedTokens][kRows];
    float v[kStagedTokens][kDeltaColumns], out[kStagedTokens][kDeltaColumns];
    float decays[kStagedTokens], betas[kStagedTokens];
  };

  KP_DEVICE DeltaBlock(const DeltaRuleParams& p, Shared& shared, int64_t head, int64_t first_column)
      : p_(p), shared_(shared), head_(head), first_column_(first_column) {}

  KP_DEVICE void run(int64_t n) {
    const Sequences& s = p_.sequences;
    const TokenRun tokens = s.run(n);
    const int64_t slot = s.slot(n, s.last_accepted(n));
    each_row(p_.initial, slot, [](float& held, const float* at) { held = at ? *at : 0; });
    for (int64_t first = 0; first < tokens.count; first += kStagedTokens) {
      const int count = least<int64_t>(kStagedTokens, tokens.count - first);
      const int64_t own_token = tokens.first + first + team();
      if (slot >= 0) stage(least(own_token, tokens.first + tokens.count - 1), team() < count);
      __syncthreads();
#pragma unroll 1
      for (int t = 0; slot >= 0 && t < count; ++t) {
        step(t);
        if (p_.keeps_each_token) save(s.slot(n, first + t));
      }
      __syncthreads();
      for (int i = lane(); team() < count && i < columns(); i += kTeam) {
        write_element(p_.out.at(own_token, head_) + (first_column_ + i),
                      slot >= 0 ? shared_.out[team()][i] : 0);
      }
    }
    if (!p_.keeps_each_token) save(slot);
  }

 private:
  static KP_DEVICE int team() { return threadIdx.x / kTeam; }
  static KP_DEVICE int lane() { return threadIdx.x % kTeam; }
  static KP_DEVICE int part() { return threadIdx.x % kParts; }
  static KP_DEVICE int column() { return threadIdx.x / kParts; }
  KP_DEVICE int columns() const {
    return least<int64_t>(kDeltaColumns, p_.value_size - first_column_);
  }

  // Calls visit(a register, its place or null).
  template <typename Visit>
  KP_DEVICE void each_row(const DeltaStates& states, int64_t slot, const Visit& visit) {
    const int rows = states.data && slot >= 0 && column() < columns() ? p_.key_size : 0;
    char* const own =
        reinterpret_cast<char*>(states.at(slot, head_, 4 * part()) + first_column_ + column());
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const int row = i / 4 * 16 + i % 4;
      visit(state_[i],
            row + 4 * part() < rows ? reinterpret_cast<float*>(own + row * states.row) : nullptr);
    }
  }

  KP_DEVICE void save(int64_t slot) {
    each_row(p_.final, slot, [](float& held, float* at) {
      if (at) *at = held;
    });
  }

  KP_DEVICE void stage_vector(Pack<float>* to, AnyRow from, float scale, bool exists) const {
    const Eight x = load(from + 8 * lane(), exists ? p_.key_size - 8 * lane() : 0);
    float squares = 0;
#pragma unroll
    for (int i = 0; i < 8; ++i) squares = fmaf(x[i], x[i], squares);
    if (p_.normalises) scale *= rsqrtf(team_reduce(squares, Sum{}) + kL2NormEps);
#pragma unroll
    for (int half = 0; half < 2 && 2 * lane() < kRows; ++half) {
      to[2 * lane() + half] = Pack<float>::rounded([&](int i) { return x[4 * half + i] * scale; });
    }
  }

  // A team takes a token.
  KP_DEVICE void stage(int64_t token, bool exists) const {
    stage_vector(shared_.q[team()], p_.q.at(token, head_ / p_.group), p_.scale, exists);
    stage_vector(shared_.k[team()], p_.k.at(token, head_ / p_.group), 1, exists);
    for (int i = lane(); exists && i < kDeltaColumns; i += kTeam) {
      const AnyRow v = p_.v.at(token, head_) + (first_column_ + i);
      shared_.v[team()][i] = i < columns() ? read_element(v) : 0;
    }
    if (exists && lane() == 0) {
      shared_.decays[team()] = expf(read_element(p_.g[token] + head_));
      shared_.betas[team()] = read_element(p_.beta[token] + head_);
    }
  }

  KP_DEVICE float dot(const Pack<float>* vector) const {
    float sums[4] = {};
#pragma unroll
    for (int i = 0; i < kRows; i += 4) {
      const Pack<float> x = vector[i + part()];
#pragma unroll
      for (int j = 0; j < 4; ++j) sums[j] = fmaf(state_[i + j], x[j], sums[j]);
    }
    return team_reduce((sums[0] + sums[1]) + (sums[2] + sums[3]), Sum{}, kParts);
  }

  KP_DEVICE void step(int t) {
    const float decay = shared_.decays[t];
    const float change = fmaf(dot(shared_.k[t]), -decay, shared_.v[t][column()]) * shared_.betas[t];
#pragma unroll
    for (int i = 0; i < kRows; i += 4) {
      const Pack<float> k = shared_.k[t][i + part()];
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        // A row past the last would make NaN of an infinite change.
        const bool exists = i * 4 + part() * 4 + j < p_.key_size;
        state_[i + j] = exists ? fmaf(change, k[j], state_[i + j] * decay) : 0;
      }
    }
    const float out = dot(shared_.q[t]);
    if (part() == 0) shared_.out[t][column()] = out;
  }

  const DeltaRuleParams& p_;
  Shared& shared_;
  const int64_t head_, first_column_;
  float state_[kRows];
};

template <int kRows>
__global__ __launch_bounds__(kDeltaThreads) void follow_delta_rule(const DeltaRuleParams p) {
  __shared__ typename DeltaBlock<kRows>::Shared shared;
  const int64_t strips = divide_up(p.value_size, kDeltaColumns);
  for (int64_t n = blockIdx.y; n < p.sequences.runs(); n += gridDim.y) {
    for (int64_t item = blockIdx.x; item < strips * p.v.heads.count; item += gridDim.x) {
      DeltaBlock<kRows>(p, shared, item / strips, item % strips * kDeltaColumns).run(n);
    }
  }
}

}  // namespace kp::gpu

int64_t kp::delta_rule_scratch_bytes(const DeltaRuleParams&) { return 0; }

void kp::delta_rule(const DeltaRuleParams& p, const Context& context) {
  using namespace gpu;
  const int64_t items = divide_up(p.value_size, kDeltaColumns) * p.v.heads.count;
  const auto kernel = p.key_size <= 32    ? follow_delta_rule<8>
                      : p.key_size <= 128 ? follow_delta_rule<32>
                                          : follow_delta_rule<64>;
  const dim3 grid(blocks_for(items, 1), blocks_for(p.sequences.count, 1));
  Launcher(p.op, context)(kernel, {grid, kDeltaThreads}, p);
}
