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

constexpr int kChannels = 512, kTokens = 4, kPast = kMostTaps - 1;

// Strides are in bytes.
template <typename T>
void move(void* to, int64_t to_stride, const char* from, int64_t from_stride, int count) {
  if (to_stride == sizeof(T) && from_stride == sizeof(T)) {
    return void(std::memcpy(to, from, count * sizeof(T)));
  }
#pragma GCC unroll 8
  for (int i = 0; i < count; ++i) {
    store_vector(static_cast<char*>(to) + i * to_stride, load_vector<T>(from + i * from_stride));
  }
}

// A run of channels. Its weights and last inputs stay in the cache, in the order that T loads in.
// A narrow filter has the last of the taps.
template <typename T>
class Filter {
 public:
  explicit Filter(const ConvParams& p) : p_(p), lacking_(kMostTaps - p.taps) {}

  void choose(int64_t first) {
    if (first == first_) return;
    first_ = first, count_ = std::min<int64_t>(kChannels, p_.channels - first);
    for (int tap = 0; tap < p_.taps; ++tap) {
      gather(weights_[lacking_ + tap], p_.weight[first] + tap, p_.weight.rows.stride[0]);
    }
    if (p_.bias) gather(bias_, p_.bias + first, size_of(p_.bias.type));
  }

  void apply(const ConvSequence& s) {
    for (int64_t t = 0; s.is_padding && t < s.run.count; ++t) {
      std::memset(out_of(s.run.first + t), 0, count_ * sizeof(T));
    }
    if (s.is_padding || s.run.count == 0) return;
    for (int i = 0; i < p_.taps - 1; ++i) {
      float* const to = past_[lacking_ + i];
      s.has_history ? gather(to, p_.state(s.slot, first_, s.history_at + i), p_.state_strides[1])
                    : void(std::fill_n(to, kChannels, 0.0f));
    }
    for (int64_t t = 0; t < s.run.count; t += kTokens) {
      steps(s.run.first + t, std::min<int64_t>(kTokens, s.run.count - t));
    }
    keep(s);
  }

 private:
  T* out_of(int64_t token) const {
    return reinterpret_cast<T*>(p_.out.data) + token * p_.channels + first_;
  }

  void gather(float* to, AnyRow from, int64_t stride) const {
    with_type(from.type, [&](auto element) {
      using Own = decltype(element);
      Own packed[kChannels];
      move<Own>(packed, sizeof(Own), from.data, stride, count_);
      for_blocks(count_, [&](int64_t i, auto span) KP_INLINE_LAMBDA {
        Block x = load(packed + i, span);
        if constexpr (kSplitsEvenOdd<Own> != kSplitsEvenOdd<T>) {
          x = kSplitsEvenOdd<T> ? split_even_odd(map(plain_nan, x)) : merge_even_odd(x);
        }
        store(to + i, x);
      });
    });
  }

  // A block's weights and window stay in registers for all these tokens.
  void steps(int64_t token, int tokens) {
    const char* x = p_.input(token, first_).data;
    int64_t stride = p_.token_stride;
    T packed[kTokens][kChannels];
    if (p_.channel_stride != sizeof(T)) {
      for (int t = 0; t < tokens; ++t) {
        move<T>(packed[t], sizeof(T), x + t * stride, p_.channel_stride, count_);
      }
      x = reinterpret_cast<char*>(packed), stride = sizeof packed[0];
    }
    T* const out = out_of(token);
    const int64_t channels = p_.channels;
    const bool has_silu = p_.has_silu;
    const int lacking = lacking_;
    for_blocks(count_, [&](int64_t i, auto span) KP_INLINE_LAMBDA {
      const Block bias = load(bias_ + i);
      const Block w[] = {load(weights_[0] + i), load(weights_[1] + i), load(weights_[2] + i),
                         load(weights_[3] + i)};
      Block past[] = {load(past_[0] + i), load(past_[1] + i), load(past_[2] + i)};
      for (int t = 0; t < tokens; ++t) {
        const T* const from = reinterpret_cast<const T*>(x + t * stride) + i;
        T* const to = out + t * channels + i;
        for (size_t line = 0; line < kBlock * sizeof(T); line += 64) {
          prefetch<kL2>(from, kTokens * stride + line);
          prefetch<kL2>(to, kTokens * channels * sizeof(T) + line);
        }
        const Block now = load(from, span);
        Block sum = bias;
#pragma GCC unroll 3
        for (int tap = 0; tap < kPast; ++tap) {
          if (tap >= lacking) sum = fma(w[tap], past[tap], sum);
        }
        sum = fma(w[kPast], now, sum);
        store(to, has_silu ? map(silu, sum) : sum, span);
        past[0] = past[1], past[1] = past[2], past[2] = now;
      }
      store(past_[0] + i, past[0]), store(past_[1] + i, past[1]), store(past_[2] + i, past[2]);
    });
  }

  void keep(const ConvSequence& s) const {
    constexpr char kZero[sizeof(T)] = {};
    for (int64_t entry = 0; entry < s.kept; ++entry) {
      const auto [source, stride] = s.source_of(p_, entry, first_);
      move<T>(p_.state(s.slot, first_, entry).data, p_.state_strides[1], source ? source : kZero,
              stride, count_);
    }
  }

  const ConvParams& p_;
  const int lacking_;
  int64_t first_ = -1;
  int count_ = 0;
  alignas(64) float weights_[kMostTaps][kChannels] = {}, bias_[kChannels] = {};
  alignas(64) float past_[kPast][kChannels] = {};
};

}  // namespace

void causal_conv1d(const ConvParams& p, const Context&) {
  const Sequences& s = p.sequences;
  check_sequences({p.op, "query_start_loc", p.slots_name}, s,
                  [&](int64_t) { return p.state_length - p.taps + 2; });
  const int64_t runs = s.runs(), bytes = (s.tokens / runs + 16) * kChannels * 4;
  parallel_ranges(ceil_div(p.channels, kChannels) * runs, bytes, [&](int64_t begin, int64_t end) {
    with_type(p.x.type, [&](auto element) {
      Filter<decltype(element)> filter(p);
      for (int64_t task = begin; task < end; ++task) {
        filter.choose(task / runs * kChannels);
        filter.apply({p, task % runs});
      }
    });
  });
}

}  // namespace kp::cpu::KP_ISA

KP_CPU_DISPATCH(causal_conv1d)
