// A thread takes eight channels along a stretch of tokens, with its last inputs in registers. The
// thread of a sequence's first stretch is the only one to read its state, and so also writes it.
#include "gpu/activate.h"
#include "gpu/any_row.h"
#include "gpu/sweep.h"
#include "ops/conv1d/params.h"

namespace kp::gpu {

constexpr int kStretch = 64, kConvThreads = 64;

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
template <int kEach>
KP_DEVICE void load_by_channel(Eight (&all)[kMostTaps], AnyRow from, int64_t left) {
  Eight flat[kEach];
#pragma unroll
  for (int i = 0; i < kEach; ++i) flat[i] = load(from + 8 * i, left * kEach - 8 * i);
#pragma unroll
  for (int entry = 0; entry < kEach; ++entry) {
    all[kMostTaps - kEach + entry] =
        Eight::of([&](int i) { return flat[(i * kEach + entry) / 8][(i * kEach + entry) % 8]; });
  }
}

constexpr int kHistory = kMostTaps - 1;

KP_DEVICE bool has_dense_histories(const ConvParams& p) {
  const int size = size_of(p.states.type);
  return p.taps == kMostTaps && p.state_length == kHistory && p.state_strides[2] == size &&
         p.state_strides[1] == kHistory * size;
}

// Leaves the usual states by whole vectors. `inputs` are the last of the first stretch.
KP_DEVICE void keep(const ConvParams& p, const ConvSequence& s, Eight (&inputs)[kMostTaps],
                    int64_t channel, int64_t left) {
#pragma unroll 1
  for (int back = s.run.count > kStretch ? kHistory : 0; back > 0; --back) {
    const AnyRow from = p.input(s.run.first + s.run.count - back, channel);
    shift_in(inputs, gather(from, p.channel_stride, left));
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

__global__ __launch_bounds__(kConvThreads) void convolve_stretches(const ConvParams p) {
  for (const int64_t eight : along_x(divide_up(p.channels, 8))) {
    const int64_t channel = 8 * eight, left = p.channels - channel;
    Eight weights[kMostTaps] = {}, inputs[kMostTaps] = {};
    const bool is_dense =
        p.taps == kMostTaps && p.weight.rows.stride[0] == kMostTaps * size_of(p.weight.type);
    if (is_dense) load_by_channel<kMostTaps>(weights, p.weight[channel], left);
#pragma unroll 1
    for (int tap = 0; tap < p.taps && !is_dense; ++tap) {
      shift_in(weights, gather(p.weight[channel] + tap, p.weight.rows.stride[0], left));
    }
    const Eight bias = load(p.bias + channel, p.bias ? left : 0);
    for (const int64_t n : along_z(p.sequences.runs())) {
      const ConvSequence s(p, n);
      for (const int64_t stretch : along_y(divide_up(s.run.count, kStretch))) {
        const int64_t first = stretch * kStretch, end = least(first + kStretch, s.run.count);
        const bool is_loaded = first == 0 && s.has_history && has_dense_histories(p);
        if (is_loaded) load_by_channel<kHistory>(inputs, p.state(s.slot, channel, 0), left);
#pragma unroll 1
        for (int64_t t = is_loaded ? 0 : first - p.taps + 1; t < end; ++t) {
          const bool exists = t >= 0 ? !s.is_padding : s.has_history;
          const AnyRow from = t >= 0 ? p.input(s.run.first + t, channel)
                                     : p.state(s.slot, channel, s.history_at + t + p.taps - 1);
          shift_in(inputs,
                   gather(from, t >= 0 ? p.channel_stride : p.state_strides[1], exists ? left : 0));
          if (t < first) continue;
          const auto result = [&](int i) {
            float sum = bias[i];
#pragma unroll
            for (int tap = 0; tap < kMostTaps; ++tap) {
              if (tap >= kMostTaps - p.taps) sum = fmaf(weights[tap][i], inputs[tap][i], sum);
            }
            return s.is_padding ? 0 : p.has_silu ? silu(sum) : sum;
          };
          store(p.out + ((s.run.first + t) * p.channels + channel), Eight::of(result), left);
        }
        if (stretch == 0 && !s.is_padding) keep(p, s, inputs, channel, left);
      }
    }
  }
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
  Launcher(p.op, context)(convolve_stretches, {grid, {lanes, 1, runs}}, p);
}
