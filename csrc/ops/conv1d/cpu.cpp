#include <algorithm>

#include "core/arena.h"
#include "cpu/dispatch.h"
#include "cpu/sequences.h"
#include "cpu/simd/activate.h"
#include "cpu/simd/any_row.h"
#include "cpu/threads.h"
#include "ops/conv1d/params.h"

namespace kp::cpu::KP_ISA {
namespace {

constexpr int kChannels = 512;

// Converts elements that are `stride` bytes apart.
void gather(float* to, AnyRow from, int64_t stride, int count) {
  if (stride == size_of(from.type)) return widen(to, from, count);
  if (from.type == Float::fp32) {
    for (int i = 0; i < count; ++i) to[i] = load_vector<float>(from.data + i * stride);
    return;
  }
  uint16_t packed[kChannels];
  for (int i = 0; i < count; ++i) packed[i] = load_vector<uint16_t>(from.data + i * stride);
  widen(to, {from.type, reinterpret_cast<char*>(packed)}, count);
}

// A run of channels. Its weights, and a ring of its last inputs, stay in the cache.
class Filter {
 public:
  explicit Filter(const ConvParams& p) : p_(p) {}

  void choose(int64_t first) {
    if (first == first_) return;
    first_ = first, count_ = std::min<int64_t>(kChannels, p_.channels - first);
    for (int tap = 0; tap < p_.taps; ++tap) {
      gather(weights_[tap], p_.weight[first] + tap, p_.weight.rows.stride[0], count_);
    }
    if (p_.bias) widen(bias_, p_.bias + first, count_);
  }

  void apply(const ConvSequence& s) {
    const int history = p_.taps - 1;
    if (s.run.count == 0) return;
    for (int i = 0; i < history; ++i) {
      if (!s.has_history) std::fill_n(ring_[i], count_, 0.0f);
      if (s.has_history) {
        gather(ring_[i], p_.state(s.slot, first_, s.history_at + i), p_.state_strides[1], count_);
      }
    }
    for (int64_t t = 0; t < s.run.count; ++t) {
      const AnyRow out = p_.out + ((s.run.first + t) * p_.channels + first_);
      s.is_padding ? void(std::memset(out.data, 0, count_ * size_of(out.type)))
                   : step(out, s.run.first + t, t);
    }
    for (int64_t c = first_; !s.is_padding && c < first_ + count_; ++c) {
      p_.x.type == Float::fp32 ? s.keep<uint32_t>(p_, c) : s.keep<uint16_t>(p_, c);
    }
  }

 private:
  void step(AnyRow out, int64_t token, int64_t turn) {
    const int taps = p_.taps;
    gather(ring_[(turn + taps - 1) % kMostTaps], p_.input(token, first_), p_.channel_stride,
           count_);
    const AnyRow later = p_.input(token + 3, first_);
    const AnyRow later_out = out + 3 * p_.channels;
    const float* inputs[kMostTaps];
    for (int tap = 0; tap < kMostTaps; ++tap) inputs[tap] = ring_[(turn + tap) % kMostTaps];
    for_blocks(count_, [&, has_silu = p_.has_silu](int64_t i, auto span) KP_INLINE_LAMBDA {
      prefetch(later + i), prefetch(later_out + i);
      Block sum = load(bias_ + i);
#pragma GCC unroll 4
      for (int tap = 0; tap < kMostTaps; ++tap) {
        if (tap < taps) sum = fma(load(weights_[tap] + i), load(inputs[tap] + i), sum);
      }
      store(out + i, has_silu ? map(silu, sum) : sum, span);
    });
  }

  const ConvParams& p_;
  int64_t first_ = -1;
  int count_ = 0;
  alignas(64) float weights_[kMostTaps][kChannels] = {}, bias_[kChannels] = {};
  alignas(64) float ring_[kMostTaps][kChannels] = {};
};

}  // namespace

void causal_conv1d(const ConvParams& p, const Context&) {
  const Sequences& s = p.sequences;
  check_sequences({p.op, "query_start_loc", p.slots_name}, s,
                  [&](int64_t) { return p.state_length - p.taps + 2; });
  const int64_t runs = s.runs(), bytes = (s.tokens / runs + 16) * kChannels * 4;
  parallel_ranges(ceil_div(p.channels, kChannels) * runs, bytes, [&](int64_t begin, int64_t end) {
    Filter filter(p);
    for (int64_t task = begin; task < end; ++task) {
      filter.choose(task / runs * kChannels);
      filter.apply({p, task % runs});
    }
  });
}

}  // namespace kp::cpu::KP_ISA

KP_CPU_DISPATCH(causal_conv1d)
