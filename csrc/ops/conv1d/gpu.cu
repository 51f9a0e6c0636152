// A thread takes eight channels along a stretch of tokens, with its last inputs in registers. The
// thread of a sequence's first stretch is the only one to read its state, and so also writes it.
#include "gpu/access.h"
#include "gpu/activate.h"
#include "gpu/sweep.h"
#include "ops/conv1d/params.h"

namespace kp::gpu {

constexpr int kStretch = 16, kConvThreads = 64, kTokensAhead = 8;

KP_DEVICE Eight gather(AnyRow from, int64_t stride, int64_t left) {
  if (stride == size_of(from.type)) return load(from, left);
  Eight x{};  // registers cannot be indexed, so each element shifts in
#pragma unroll 1
  for (int i = 0; i < 8; ++i) {
    const float next = i < left ? read_element(from.bytes_on(i * stride)) : 0;
    x = Eight::of([&](int at) { return at < 7 ? x[(at + 1) % 8] : next; });
  }
  return x;
}

// The last of kMostTaps is the newest.
KP_DEVICE void shift_in(Eight (&all)[kMostTaps], const Eight& newest) {
#pragma unroll
  for (int i = 1; i < kMostTaps; ++i) all[i - 1] = all[i];
  all[kMostTaps - 1] = newest;
}

// Eight channels that lie one after another, with kEach entries each, go to the newest of `all`.
template <typename A, int kEach>
KP_DEVICE void load_by_channel(Eight (&all)[kMostTaps], AnyRow from, int64_t left) {
  Eight flat[kEach];
#pragma unroll
  for (int i = 0; i < kEach; ++i) flat[i] = load<A>(from, 8 * i, left * kEach - 8 * i);
#pragma unroll
  for (int entry = 0; entry < kEach; ++entry) {
    all[kMostTaps - kEach + entry] =
        Eight::of([&](int i) { return flat[(i * kEach + entry) / 8][(i * kEach + entry) % 8]; });
  }
}

constexpr int kHistory = kMostTaps - 1;

KP_INLINE bool has_dense_weights(const ConvParams& p) {
  return p.taps == kMostTaps && p.weight.rows.stride[0] == kMostTaps * size_of(p.weight.type);
}

KP_INLINE bool has_dense_histories(const ConvParams& p) {
  const int size = size_of(p.states.type);
  return p.taps == kMostTaps && p.state_length == kHistory && p.state_strides[2] == size &&
         p.state_strides[1] == kHistory * size;
}

// A token's eight channels.
template <typename A>
KP_DEVICE auto fetch_token(const ConvParams& p, int64_t token, int64_t channel, int64_t left) {
  if constexpr (A::kIsPacked) {
    return A::fetch(p.input(token, 0), channel, left);
  } else {
    return gather(p.input(token, channel), p.channel_stride, left);
  }
}

template <typename Fetched>
KP_DEVICE Eight widened(const Fetched& x) {
  return Eight::of([&](int i) { return x[i]; });
}

// The inputs that come just before token `end`.
template <typename A>
KP_DEVICE void load_tokens_before(const ConvParams& p, Eight (&inputs)[kMostTaps], int64_t end,
                                  int64_t channel, int64_t left) {
  constexpr int kAtOnce = A::kIsPacked ? kHistory : 1;
#pragma unroll kAtOnce
  for (int back = kHistory; back > 0; --back) {
    shift_in(inputs, widened(fetch_token<A>(p, end - back, channel, left)));
  }
}

// Leaves the usual states by whole vectors. `inputs` are the last of the first stretch.
template <typename A>
KP_DEVICE void keep(const ConvParams& p, const ConvSequence& s, Eight (&inputs)[kMostTaps],
                    int64_t channel, int64_t left) {
  if (s.kept == 0) return;
  if (s.run.count > kStretch) {
    load_tokens_before<A>(p, inputs, s.run.first + s.run.count, channel, left);
  }
  const bool lies_by_entry = p.state_strides[1] == size_of(p.states.type);
  bool is_usual = s.kept == kHistory && s.first_kept == s.run.count && p.taps == kMostTaps &&
                  (lies_by_entry || has_dense_histories(p));
#pragma unroll
  for (int i = 8; i < 8 * kMostTaps; ++i) {  // a NaN would lose its bits in a conversion
    is_usual &= inputs[i / 8][i % 8] == inputs[i / 8][i % 8];
  }
  if (!is_usual) {
#pragma unroll 1
    for (int i = 0; i < least<int64_t>(left, 8); ++i) {
      p.x.type == Float::fp32 ? s.keep<uint32_t>(p, channel + i) : s.keep<uint16_t>(p, channel + i);
    }
    return;
  }
#pragma unroll
  for (int n = 0; n < kHistory; ++n) {
    const auto flat = [&](int i) {
      return inputs[1 + (8 * n + i) % kHistory][(8 * n + i) / kHistory];
    };
    if (lies_by_entry) {
      store(p.state(s.slot, channel, n), inputs[1 + n], left);
    } else {
      store(p.state(s.slot, channel, 0) + 8 * n, Eight::of(flat), left * kHistory - 8 * n);
    }
  }
}

template <typename A>
KP_DEVICE void load_history(const ConvParams& p, const ConvSequence& s, Eight (&inputs)[kMostTaps],
                            int64_t channel, int64_t left) {
  if (s.has_history && has_dense_histories(p)) {
    return load_by_channel<A, kHistory>(inputs, p.state(s.slot, channel, 0), left);
  }
#pragma unroll 1
  for (int entry = 0; entry < p.taps - 1; ++entry) {
    const AnyRow from = p.state(s.slot, channel, s.history_at + entry);
    shift_in(inputs, gather(from, p.state_strides[1], s.has_history ? left : 0));
  }
}

template <typename A>
__global__ KP_BOUNDS(kConvThreads, 1) void convolve_stretches(const ConvParams p) {
  constexpr int kAhead = A::kIsPacked ? kTokensAhead : 1;
  const int taps = A::kIsPacked ? kMostTaps : p.taps;
  for (const int64_t eight : along_x(divide_up(p.channels, 8))) {
    const int64_t channel = 8 * eight, left = A::kIsPacked ? 8 : p.channels - channel;
    Eight weights[kMostTaps] = {}, inputs[kMostTaps] = {};
    const bool is_dense = A::kIsPacked || has_dense_weights(p);
    if (is_dense) load_by_channel<A, kMostTaps>(weights, p.weight[channel], left);
#pragma unroll 1
    for (int tap = 0; tap < taps && !is_dense; ++tap) {
      shift_in(weights, gather(p.weight[channel] + tap, p.weight.rows.stride[0], left));
    }
    const Eight bias = load<A>(p.bias, channel, p.bias ? left : 0);
    for (const int64_t n : along_z(p.sequences.runs())) {
      const ConvSequence s(p, n);
      for (const int64_t stretch : along_y(divide_up(s.run.count, kStretch))) {
        const int64_t first = s.run.first + stretch * kStretch;
        const int count = least<int64_t>(kStretch, s.run.count - stretch * kStretch);
        const auto fetch = [&](int t) {
          return fetch_token<A>(p, first + t, channel, t < count && !s.is_padding ? left : 0);
        };
        decltype(fetch(0)) ahead[kAhead];
#pragma unroll
        for (int t = 0; t < kAhead; ++t) ahead[t] = fetch(t);
        stretch == 0 ? load_history<A>(p, s, inputs, channel, left)
                     : load_tokens_before<A>(p, inputs, first, channel, s.is_padding ? 0 : left);
#pragma unroll 1
        for (int turn = 0; turn < count; turn += kAhead) {
#pragma unroll
          for (int t = 0; t < kAhead; ++t) {
            if (turn + t >= count) break;
            shift_in(inputs, widened(ahead[t]));
            ahead[t] = fetch(turn + t + kAhead);
            Eight y = Eight::of([&](int i) {
              float sum = bias[i];
#pragma unroll
              for (int tap = 0; tap < kMostTaps; ++tap) {
                if (tap >= kMostTaps - taps) sum = fmaf(weights[tap][i], inputs[tap][i], sum);
              }
              return sum;
            });
            if (p.has_silu) y = Eight::of([&](int i) { return silu(y[i]); });
            A::store(p.out, (first + turn + t) * p.channels + channel, s.is_padding ? Eight{} : y,
                     left);
          }
        }
        if (stretch == 0 && !s.is_padding) keep<A>(p, s, inputs, channel, left);
      }
    }
  }
}

inline bool is_packed(const ConvParams& p) {
  const AnyRow weights{p.weight.type, p.weight.rows.data};
  const bool states_fit = !p.states || !has_dense_histories(p) ||
                          are_packed(p.x.type, p.state_strides[0] / 2, p.states);
  return states_fit && has_dense_weights(p) && p.channel_stride == 2 &&
         are_aligned(p.token_stride) &&
         are_packed(p.x.type, p.channels, p.x, p.out, weights, p.bias);
}

}  // namespace kp::gpu

// The lengths are not known here, so the grid suits sequences of the mean length.
void kp::causal_conv1d(const ConvParams& p, const Context& context) {
  using namespace gpu;
  const Sequences& s = p.sequences;
  const int64_t eights = divide_up(p.channels, 8), each = s.tokens / most<int64_t>(s.count, 1);
  const unsigned lanes = lanes_for(eights, kConvThreads), runs = kConvThreads / lanes;
  const dim3 grid(blocks_for(eights, lanes), blocks_for(each, kStretch),
                  blocks_for(most<int64_t>(s.count, 1), runs));
  with_access(p.x.type, is_packed(p), [&](auto access) {
    Launcher(p.op, context)(convolve_stretches<decltype(access)>, {grid, {lanes, 1, runs}}, p);
  });
}
