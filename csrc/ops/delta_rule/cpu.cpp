// The state's columns are independent, so a strip of them stays in L1 while a chunk of tokens
// passes over it. In fp32 that takes fewer multiplications than the form with triangular systems.
#include <algorithm>
#include <atomic>

#include "core/arena.h"
#include "cpu/dispatch.h"
#include "cpu/sequences.h"
#include "cpu/simd/any_row.h"
#include "cpu/threads.h"
#include "ops/delta_rule/params.h"

namespace kp::cpu::KP_ISA {
namespace {

constexpr int kChunk = 32;

// One value head of one sequence at a time.
class Head {
 public:
  Head(const DeltaRuleParams& p, Arena& arena)
      : p_(p),
        step_(round_up(p.key_size, kBlock)),
        strips_(arena.take<Block>(ceil_div(p.value_size, kBlock) * p.key_size)),
        q_(arena.take(kChunk * step_)),
        k_(arena.take((kChunk + 1) * step_)) {}

  void run(int64_t n, int64_t head) {
    const Sequences& s = p_.sequences;
    const TokenRun tokens = s.run(n);
    const int64_t slot = s.slot(n, s.last_accepted(n)), end = tokens.first + tokens.count;
    if (slot < 0) {
      for (int64_t token = tokens.first; token < end; ++token) {
        std::memset(p_.out.at(token, head).data, 0, p_.value_size * size_of(p_.out.type));
      }
      return;
    }
    if (tokens.count == 0 && p_.final.data == p_.initial.data) return;

    head_ = head;
    if (tokens.count == 1 && p_.initial.data && p_.final.data && !p_.keeps_each_token) {
      return decode(tokens.first, slot);
    }
    for_state([&](Block& held, int row, int64_t column, auto span) KP_INLINE_LAMBDA {
      held = p_.initial.data ? load(p_.initial.at(slot, head, row) + column, span) : Block{};
    });
    const int chunk = p_.keeps_each_token ? 1 : kChunk;
    for (int64_t first = tokens.first; first < end; first += chunk) {
      absorb(first, std::min<int64_t>(chunk, end - first));
      if (p_.keeps_each_token) save(s.slot(n, first - tokens.first));
    }
    if (!p_.keeps_each_token) save(slot);
  }

 private:
  template <typename Visit>
  KP_INLINE void for_state(const Visit& visit) {
    Block* const strips = strips_;
    for (int row = 0, rows = p_.key_size; row < rows; ++row) {
      for_blocks(p_.value_size, [&](int64_t column, auto span) KP_INLINE_LAMBDA {
        visit(strips[column / kBlock * rows + row], row, column, span);
      });
    }
  }

  void save(int64_t slot) {
    if (slot < 0 || !p_.final.data) return;
    const DeltaStates to = p_.final.of(slot, head_);
    for_state([to](Block& held, int row, int64_t column, auto span)
                  KP_INLINE_LAMBDA { store(to.at(0, 0, row) + column, held, span); });
  }

  void read_vector(float* to, AnyRow from, float scale) const {
    widen(to, from, p_.key_size);
    if (p_.normalises) {
      Block sum{};
      for (int i = 0; i < step_; i += kBlock) sum = fma(load(to + i), load(to + i), sum);
      scale /= __builtin_sqrtf(sum_of_lanes(sum.a + sum.b) + kL2NormEps);
    }
    for (int i = 0; i < step_; i += kBlock) store(to + i, load(to + i) * splat(scale));
  }

  void read_tokens(int64_t first, int count) {
    for (int t = 0; t < count; ++t) {
      read_vector(q_ + t * step_, p_.q.at(first + t, head_ / p_.group), p_.scale);
      read_vector(k_ + t * step_, p_.k.at(first + t, head_ / p_.group), 1);
      decays_[t] = __builtin_expf(read_element(p_.g[first + t] + head_));
      betas_[t] = read_element(p_.beta[first + t] + head_);
    }
    std::fill_n(k_ + count * step_, step_, 0.0f);
  }

  // The same arithmetic on the state where it lies, while the next head's comes from memory.
  void decode(int64_t token, int64_t slot) {
    read_tokens(token, 1);
    const DeltaStates from = p_.initial.of(slot, head_), to = p_.final.of(slot, head_);
    const float *const q = q_, *const k = k_, *ahead = p_.initial.at(slot, head_ + 1);
    const Floats decay = splat(decays_[0]);
    const int rows = p_.key_size;
    for_blocks(p_.value_size, [&](int64_t column, auto span) KP_INLINE_LAMBDA {
      Block recalled{}, out{};
      for (int row = 0; row < rows; ++row, ahead += kBlock / 2) {
        prefetch<kL2>(ahead);
        recalled = fma(load(from.at(0, 0, row) + column, span), splat(k[row]), recalled);
      }
      const Block v = load(p_.v.at(token, head_) + column, span);
      const Block change = fma(recalled, -decay, v) * splat(betas_[0]);
      for (int row = 0; row < rows; ++row, ahead += kBlock / 2) {
        prefetch<kL2>(ahead);
        const Block state =
            fma(change, splat(k[row]), load(from.at(0, 0, row) + column, span) * decay);
        store(to.at(0, 0, row) + column, state, span);
        out = fma(state, splat(q[row]), out);
      }
      store(p_.out.at(token, head_) + column, out, span);
    });
  }

  void absorb(int64_t first, int count) {
    read_tokens(first, count);
    for_blocks(p_.value_size, [&](int64_t column, auto span) {
      Block* const strip = strips_ + column / kBlock * p_.key_size;
      Block recalled = recall(strip);
      for (int t = 0; t < count; ++t) {
        if (column == 0) fetch_token(first + t + kChunk);
        const Block v = load(p_.v.at(first + t, head_) + column, span);
        const Block change = fma(recalled, splat(-decays_[t]), v) * splat(betas_[t]);
        store(p_.out.at(first + t, head_) + column, step(strip, t, change, recalled), span);
      }
    });
  }

  void fetch_token(int64_t token) const {
    if (token >= p_.sequences.tokens) return;
    for (int i = 0; i < p_.key_size; i += kBlock) {
      prefetch(p_.q.at(token, head_ / p_.group) + i),
          prefetch(p_.k.at(token, head_ / p_.group) + i);
    }
    for (int64_t i = 0; i < p_.value_size; i += kBlock) {
      prefetch(p_.v.at(token, head_) + i), prefetch(p_.out.at(token, head_) + i);
    }
  }

  // Sᵀk for the chunk's first token.
  KP_INLINE Block recall(const Block* strip) const {
    Block sum{};
    for (int row = 0; row < p_.key_size; ++row) sum = fma(strip[row], splat(k_[row]), sum);
    return sum;
  }

  // One pass updates the strip, and gives Sᵀq for this token and Sᵀk for the next.
  KP_INLINE Block step(Block* __restrict strip, int t, Block change, Block& recalled) const {
    const float *q = q_ + t * step_, *k = k_ + t * step_, *next_k = k + step_;
    const Floats decay = splat(decays_[t]);
    Block out{}, next{};
#pragma GCC unroll 2
    for (int row = 0, rows = p_.key_size; row < rows; ++row) {
      const Block state = strip[row] = fma(change, splat(k[row]), strip[row] * decay);
      out = fma(state, splat(q[row]), out), next = fma(state, splat(next_k[row]), next);
    }
    recalled = next;
    return out;
  }

  const DeltaRuleParams& p_;
  const int step_;
  Block* const strips_;  // [strip][row]
  float *const q_, *const k_;
  float decays_[kChunk], betas_[kChunk];
  int64_t head_ = 0;
};

int64_t bytes_of_one(const DeltaRuleParams& p) {
  Arena arena;
  Head(p, arena);
  return arena.used();
}

}  // namespace

int64_t delta_rule_scratch_bytes(const DeltaRuleParams& p) {
  return bytes_of_one(p) * max_threads();
}

void delta_rule(const DeltaRuleParams& p, const Context& context) {
  const Sequences& s = p.sequences;
  check_sequences({p.op, "cu_seqlens", "ssm_state_indices"}, s,
                  [&](int64_t) { return s.slots_each; });
  for (int64_t n = 0; p.keeps_each_token && n < s.count; ++n) {
    if (s.run(n).count > s.slots_each) {
      index_error(p.op, "for the columns of ssm_state_indices, the length of sequences", n,
                  s.run(n).count, 0, s.slots_each);
    }
  }

  // A thread takes a few neighbouring heads when it is free, as sequences differ in length. In
  // decoding they do not, and the first head of each run is one that nothing has prefetched.
  const int64_t heads = p.v.heads.count, tasks = s.runs() * heads, each = bytes_of_one(p);
  const int64_t workers = std::min<int64_t>(tasks, max_threads());
  const int64_t turns = s.tokens <= s.count ? 2 : 4 * s.runs();
  const int64_t at_once = std::max<int64_t>(tasks / (turns * workers), 1);
  const int64_t work = (s.tokens + 4 * s.count) * heads * p.key_size * p.value_size / workers;
  std::atomic<int64_t> next{0};
  parallel_ranges(workers, work, [&](int64_t worker, int64_t) {
    Arena arena(static_cast<char*>(context.scratch) + worker * each);
    Head head(p, arena);
    for (int64_t first; (first = next.fetch_add(at_once)) < tasks;) {
      for (int64_t task = first; task < std::min(first + at_once, tasks); ++task) {
        head.run(task / heads, task % heads);
      }
    }
  });
}

}  // namespace kp::cpu::KP_ISA

KP_CPU_DISPATCH(delta_rule)
KP_CPU_DISPATCH_QUERY(delta_rule_scratch_bytes)
