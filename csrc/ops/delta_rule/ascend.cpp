// CANN's states are [value_size, key_size], so those in use are copied out and back, transposed.
#include <algorithm>
#include <cmath>

#include "npu/call.h"
#include "npu/library.h"
#include "ops/delta_rule/params.h"

namespace kp {
namespace npu {
namespace {

constexpr int64_t kMostRecurrentTokens = 8;  // of a sequence, in one launch

// The sequences that are no padding, and the states that they work on. Each has one state, or one
// for each of its tokens.
struct Schedule {
  struct Run {
    int64_t first_token, tokens, first_state;
  };
  std::vector<Run> runs;
  Integers from_slots, to_slots;  // of each state. It is dropped if the second is negative.
};

struct Tokens {
  Tensor q, k, v, beta, g, out;

  Tokens slice(int64_t first, int64_t count) const {
    const auto part = [&](const Tensor& all) { return all.slice(0, first, count); };
    return {part(q), part(k), part(v), part(beta), part(g), part(out)};
  }
};

Schedule read_schedule(Call& call, const DeltaRuleParams& p) {
  const Sequences& s = p.sequences;
  const Integers starts = s.starts ? call.read(tensor_of(s.starts)) : Integers{};
  for (size_t n = 0; n < starts.size(); ++n) {
    call.check_index("cu_seqlens", n, starts[n], n ? starts[n - 1] : 0, s.tokens);
  }
  const Integers slots =
      s.slots ? call.read_checked("ssm_state_indices", s.slots, INT64_MIN, s.pool - 1) : Integers{};
  const Integers accepted = s.accepted ? call.read(tensor_of(s.accepted)) : Integers(s.count, 1);

  Schedule schedule;
  for (int64_t n = 0; n < s.count; ++n) {
    const int64_t first = s.starts ? starts[n] : s.tokens / s.count * n;
    const int64_t tokens = s.starts ? starts[n + 1] - first : s.tokens / s.count;
    const auto slot = [&](int64_t column) {
      return !s.slots ? n : column < s.slots_each ? slots[n * s.slots_each + column] : -1;
    };
    if (s.slots && (tokens == 0 || slot(0) < 0)) continue;
    call.check_index("num_accepted_tokens", n, accepted[n], 1, s.slots_each);
    if (slot(accepted[n] - 1) < 0) continue;
    call.require(!p.keeps_each_token || tokens <= kMostRecurrentTokens,
                 "aclnnRecurrentGatedDeltaRule keeps the states of up to 8 tokens of a sequence");
    schedule.runs.push_back({first, tokens, static_cast<int64_t>(schedule.from_slots.size())});
    for (int64_t column = 0; column < (p.keeps_each_token ? tokens : 1); ++column) {
      schedule.from_slots.push_back(slot(accepted[n] - 1));
      schedule.to_slots.push_back(slot(column));
    }
  }
  return schedule;
}

// x / sqrt(Σx² + eps) is an RMS norm with other constants.
Tensor normalised(Call& call, const Tensor& x) {
  const int64_t size = x.shape[2];
  const Tensor unit = call.temporary(x.type, x.shape);
  call.plan(kRmsNorm, x, call.upload_floats(std::vector<float>(size, 1 / std::sqrt(size))),
            double{kL2NormEps} / size, unit,
            call.temporary(ACL_FLOAT, {x.shape[0], x.shape[1], 1}));
  return unit;
}

// These tokens, in this order. With all of them in their own order, nothing is gathered.
Tokens take_tokens(Call& call, const DeltaRuleParams& p, const Integers& order, bool is_whole) {
  const auto take = [&](const Tensor& view, Integers shape, aclDataType type) {
    shape.insert(shape.begin(), p.sequences.tokens);
    const Tensor all = call.input(view, shape, type);
    return is_whole ? all : call.gathered(all, order);
  };
  const auto heads = [&](const AnyHeads& any, int64_t size) {
    return take(tensor_of(any.heads, ACL_BF16, size), {any.heads.count, size}, ACL_BF16);
  };
  const int64_t count = p.v.heads.count;
  Tokens tokens{heads(p.q, p.key_size),
                heads(p.k, p.key_size),
                heads(p.v, p.value_size),
                take(tensor_of(p.beta, count), {count}, ACL_BF16),
                take(tensor_of(p.g, count), {count}, ACL_FLOAT),
                {}};
  if (p.normalises) tokens.q = normalised(call, tokens.q), tokens.k = normalised(call, tokens.k);
  return tokens;
}

// A bf16 state loses a change below its last place, and such losses add up from chunk to chunk. A
// token changes the state by about |g| + beta / key_size of itself.
bool changes_enough_for_bf16(const DeltaRuleParams& p, const Schedule::Run& run,
                             const std::vector<float>& g, const std::vector<float>& beta) {
  constexpr int64_t kChunk = 64;
  constexpr double kLeastChange = 0x1p-5;  // of a chunk: eight times bf16's rounding
  const int64_t heads = p.v.heads.count;
  std::vector<double> changes(heads);
  for (int64_t i = run.first_token * heads; i < (run.first_token + run.tokens) * heads; ++i) {
    changes[i % heads] += beta[i] / p.key_size - g[i];
  }
  const double least = (run.tokens - 1) / kChunk * kLeastChange;
  return std::all_of(changes.begin(), changes.end(), [&](double it) { return it >= least; });
}

// The chunked operator is far quicker for a prompt, and promises nothing outside these limits.
bool suits_chunks(Call& call, const DeltaRuleParams& p, const Schedule& schedule) {
  const auto has_tokens = [](const Schedule::Run& run) { return run.tokens > 0; };
  if (!p.is_chunked || !p.normalises || p.v.heads.count > 64 ||
      std::max<int64_t>(p.key_size, p.value_size) > 128 ||
      !std::all_of(schedule.runs.begin(), schedule.runs.end(), has_tokens) ||
      !find_function(kChunkGatedDeltaRule.name)) {
    return false;
  }
  const std::vector<float> g = call.read_floats(tensor_of(p.g, p.v.heads.count));
  const std::vector<float> beta = call.read_floats(tensor_of(p.beta, p.v.heads.count));
  const auto is_within = [&](const std::vector<float>& all, float least, float most) {
    return std::all_of(all.begin(), all.end(), [&](float x) { return x >= least && x <= most; });
  };
  const auto is_held = [&](const Schedule::Run& run) {
    return is_ascend_950() || changes_enough_for_bf16(p, run, g, beta);
  };
  return is_within(g, -1, 0) && is_within(beta, 0, 1) &&
         std::all_of(schedule.runs.begin(), schedule.runs.end(), is_held);
}

// Each launch takes the next few tokens of every sequence that has any left.
struct Launches {
  Integers tokens, states;                         // of each token, in the order of the launches
  Integers lengths;                                // of each launch's sequences
  std::vector<std::pair<int64_t, int64_t>> sizes;  // its tokens, and its sequences
  int64_t most_tokens = 0;

  Launches(const Schedule& schedule, int64_t each, bool keeps_each_token) {
    for (int64_t done = 0;; done += each) {
      const size_t earlier_tokens = tokens.size(), earlier_sequences = lengths.size();
      for (const Schedule::Run& run : schedule.runs) {
        if (run.tokens <= done) continue;
        lengths.push_back(std::min(each, run.tokens - done));
        for (int64_t token = done; token < done + lengths.back(); ++token) {
          tokens.push_back(run.first_token + token);
          states.push_back(run.first_state + token * keeps_each_token);
        }
      }
      if (tokens.size() == earlier_tokens) return;
      sizes.emplace_back(tokens.size() - earlier_tokens, lengths.size() - earlier_sequences);
      most_tokens = std::max(most_tokens, sizes.back().first);
    }
  }
};

void plan_recurrence(Call& call, const Launches& launches, const Tokens& all, const Tensor& states,
                     float scale) {
  const Tensor lengths = call.upload(launches.lengths, ACL_INT32);
  const Tensor slots = call.upload(launches.states, ACL_INT32);
  const Tensor accepted = call.upload(Integers(launches.sizes[0].second, 1), ACL_INT32);
  int64_t first_token = 0, first_sequence = 0;
  for (const auto& [tokens, sequences] : launches.sizes) {
    const Tokens own = all.slice(first_token, tokens);
    call.plan(kRecurrentGatedDeltaRule, own.q, own.k, own.v, own.beta, states,
              lengths.slice(0, first_sequence, sequences), slots.slice(0, first_token, tokens),
              own.g, {}, accepted.slice(0, 0, sequences), scale, own.out);
    first_token += tokens, first_sequence += sequences;
  }
}

Tensor pool_of(const DeltaRuleParams& p, const DeltaStates& pool) {
  const int64_t slots = p.sequences.slots ? p.sequences.pool : p.sequences.count;
  return strided(pool.data, ACL_FLOAT, {slots, p.v.heads.count, p.key_size, p.value_size},
                 {pool.slot, pool.head, pool.row, sizeof(float)});
}

void store_states(Call& call, const DeltaRuleParams& p, const Schedule& schedule, Tensor states) {
  Integers kept, slots;
  for (size_t state = 0; state < schedule.to_slots.size(); ++state) {
    if (schedule.to_slots[state] < 0) continue;
    kept.push_back(state), slots.push_back(schedule.to_slots[state]);
  }
  if (kept.size() < schedule.to_slots.size()) states = call.gathered(states, kept);
  const Tensor ours = states.transposed(2, 3);
  call.scatter(pool_of(p, p.final), slots, call.input(ours, ours.shape, ACL_FLOAT));
}

}  // namespace
}  // namespace npu

void delta_rule(const DeltaRuleParams& p, const Context& context) {
  using namespace npu;
  Call call(context);
  const int64_t heads = p.v.heads.count, tokens = p.sequences.tokens;
  call.require(p.q.type == Float::bf16, "CANN's delta rule takes bf16");
  call.require(heads <= 256 && p.value_size <= 512,
               "CANN's delta rule takes up to 256 heads, and values of up to 512");
  const Schedule schedule = read_schedule(call, p);
  const bool is_chunked = suits_chunks(call, p, schedule);
  const Launches launches(schedule, is_chunked ? tokens : kMostRecurrentTokens, p.keeps_each_token);
  const Tensor out = row_major(p.out.heads.tokens.data, ACL_BF16, {tokens, heads, p.value_size});
  const bool has_padding = static_cast<int64_t>(launches.tokens.size()) < tokens;
  if (has_padding) call.plan(kInplaceZero, out);
  if (schedule.runs.empty()) return call.run();

  // The recurrent operator wants room for as many states as it has tokens.
  const int64_t count = schedule.from_slots.size();
  const Tensor room = call.temporary(
      is_chunked && !is_ascend_950() ? ACL_BF16 : ACL_FLOAT,
      {std::max(count, is_chunked ? 0 : launches.most_tokens), heads, p.value_size, p.key_size});
  Tensor states = room.slice(0, 0, count);
  if (p.initial.data) {
    call.plan(kInplaceCopy, states,
              call.gathered(pool_of(p, p.initial), schedule.from_slots).transposed(2, 3));
  } else {
    call.plan(kInplaceZero, states);
  }

  if (!launches.tokens.empty()) {
    const bool is_whole =
        !has_padding && std::is_sorted(launches.tokens.begin(), launches.tokens.end());
    Tokens all = take_tokens(call, p, launches.tokens, is_whole);
    all.out = is_whole ? call.output(out, out.shape) : call.temporary(ACL_BF16, all.v.shape);
    if (is_chunked) {
      states = call.temporary(room.type, room.shape);
      call.plan(kChunkGatedDeltaRule, all.q, all.k, all.v, all.beta, room,
                call.upload(launches.lengths, ACL_INT32), all.g, p.scale, all.out, states);
    } else {
      plan_recurrence(call, launches, all, room, p.scale);
    }
    if (!is_whole) call.scatter(out, launches.tokens, all.out);
  }
  if (p.final.data) store_states(call, p, schedule, states);
  call.run();
}

}  // namespace kp
