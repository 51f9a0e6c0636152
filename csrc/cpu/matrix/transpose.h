// Between rows of memory and the matrix core's panels, whose rows lie along the lanes.
#pragma once

#include "cpu/simd/vector.h"

namespace kp::cpu::KP_ISA {

// Trades bit kBit of the lane for which of two vectors it is in.
template <int kBit, int kSecond>
struct Trade {
  static constexpr int lane(int i) {
    return (i & ~kBit) + kSecond * kBit + (i & kBit ? kLanes : 0);
  }
};

template <int kBit = 1>
KP_INLINE void transpose(Floats (&x)[kLanes]) {
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) {
    if (i & kBit) continue;
    const Floats a = x[i], b = x[i + kBit];
    x[i] = shuffle<Trade<kBit, 0>>(a, b);
    x[i + kBit] = shuffle<Trade<kBit, 1>>(a, b);
  }
  if constexpr (2 * kBit < kLanes) transpose<2 * kBit>(x);
}

// Lane i of the result is the sum of x[i]'s lanes.
template <int kBit = 1>
KP_INLINE Floats sums_of_lanes(Floats (&x)[kLanes]) {
#pragma GCC unroll 8
  for (int i = 0; i < kLanes; i += 2 * kBit) {
    x[i] = shuffle<Trade<kBit, 0>>(x[i], x[i + kBit]) + shuffle<Trade<kBit, 1>>(x[i], x[i + kBit]);
  }
  if constexpr (2 * kBit < kLanes) return sums_of_lanes<2 * kBit>(x);
  return x[0];
}

// A square of kLanes × kLanes words, whatever they hold. Steps are in words.
inline void transpose(void* to, int64_t to_step, const void* from, int64_t from_step) {
  Floats x[kLanes];
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) {
    x[i] = load_vector<Floats>(static_cast<const float*>(from) + i * from_step);
  }
  transpose(x);
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) store_vector(static_cast<float*>(to) + i * to_step, x[i]);
}

}  // namespace kp::cpu::KP_ISA
