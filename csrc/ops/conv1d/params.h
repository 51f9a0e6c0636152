#pragma once

#include "core/any_row.h"
#include "core/backend.h"
#include "core/sequences.h"

namespace kp {

constexpr int kMostTaps = 4;

// y[t, c] = rnd(act(bias[c] + Σ_j weight[c, j] · x[t - taps + 1 + j, c])). Strides are in bytes.
struct ConvParams {
  const char *op, *slots_name;
  Sequences sequences;
  int64_t channels;
  int32_t taps;
  bool has_silu;
  AnyRow x, out;  // out is [tokens, channels], and dense
  int64_t token_stride, channel_stride;
  AnyRows weight;
  AnyRow bias;
  AnyRow states;  // may be null
  int64_t state_strides[3], state_length;
  Rows has_history;  // a byte for each sequence; if null, `always_has_history` says
  bool always_has_history;

  KP_INLINE AnyRow input(int64_t token, int64_t channel) const {
    return x.bytes_on(token * token_stride + channel * channel_stride);
  }
  KP_INLINE AnyRow state(int64_t slot, int64_t channel, int64_t entry) const {
    return states.bytes_on(slot * state_strides[0] + channel * state_strides[1] +
                           entry * state_strides[2]);
  }
};
KP_KERNEL void causal_conv1d(const ConvParams&, const Context&);

// One sequence, or a run of tokens that is in none.
struct ConvSequence {
  TokenRun run;
  int64_t slot, history_at;  // in its state
  bool is_padding, has_history;

  // Its state gets `kept` entries of its history and then its tokens, from entry `first_kept` on.
  int64_t first_kept, kept;

  KP_INLINE ConvSequence(const ConvParams& p, int64_t n)
      : run(p.sequences.run(n)),
        slot(p.sequences.slot(n)),
        history_at(p.sequences.last_accepted(n)) {
    const int history = p.taps - 1;
    is_padding = slot < 0 || history_at < 0 || (p.states && history_at > p.state_length - history);
    has_history = !is_padding && p.states &&
                  (p.has_history.data ? *p.has_history.at<char>(n) : p.always_has_history);
    first_kept = p.sequences.accepted ? 1 : run.count;
    kept = p.states && run.count > 0 ? history + run.count - first_kept : 0;
    kept = kept < p.state_length ? kept : p.state_length;
  }

  struct Source {
    const char* data;  // null for zeros
    int64_t channel_stride;
  };

  // Each entry comes from a later place, so in their order none is overwritten before it is read.
  KP_INLINE Source source_of(const ConvParams& p, int64_t entry, int64_t channel) const {
    const int64_t from = first_kept + entry, token = from - (p.taps - 1);
    if (token >= 0) return {p.input(run.first + token, channel).data, p.channel_stride};
    if (!has_history) return {};
    return {p.state(slot, channel, history_at + from).data, p.state_strides[1]};
  }

  // It moves bits.
  template <typename Bits>
  KP_INLINE void keep(const ConvParams& p, int64_t channel) const {
    for (int64_t entry = 0; entry < kept; ++entry) {
      const auto* source = reinterpret_cast<const Bits*>(source_of(p, entry, channel).data);
      *reinterpret_cast<Bits*>(p.state(slot, channel, entry).data) = source ? *source : 0;
    }
  }
};

}  // namespace kp
