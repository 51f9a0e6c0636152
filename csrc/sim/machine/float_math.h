// Floating-point values as a GPU treats them. Everything here is written without branches, so that
// loops over lanes become vector code.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>

#include "sim/machine/bit_cast.h"

namespace kernelproof::sim {

// Whatever went in, fp32 arithmetic gives one NaN. Code that rounds by adding to the bits cares.
inline float canonical(float x) { return x != x ? bit_cast<float>(0x7FFFFFFFu) : x; }
inline double canonical(double x) { return x; }

template <class T>
inline T flushed(T x) {
  return std::fabs(x) < std::numeric_limits<T>::min() ? std::copysign(T(0), x) : x;
}

// NaN becomes 0.
template <class T>
inline T saturated(T x) {
  return x > 0 ? (x < 1 ? x : 1) : 0;
}

// A NaN loses against a number, and -0 is less than +0.
template <class T>
inline T smaller(T a, T b) {
  const bool first = (a < b) | (b != b) | ((a == b) & (std::copysign(T(1), a) < 0));
  return canonical(first ? a : b);
}

template <class T>
inline T larger(T a, T b) {
  const bool first = (a > b) | (b != b) | ((a == b) & (std::copysign(T(1), a) > 0));
  return canonical(first ? a : b);
}

constexpr uint32_t kHalfNan = 0x7FFF;

// Both formats take their value from the low 16 bits, and round to nearest, ties to even.
struct Half {
  static constexpr int kMantissaBits = 10;

  static float widen(uint32_t bits) {
    // Multiplying would be simpler, but subnormal operands are very slow on some hosts.
    const uint32_t shifted = (bits & 0x7FFF) << 13;
    const uint32_t normal = shifted + (shifted >= 0x0F800000 ? 0x70000000 : 0x38000000);
    const float subnormal = bit_cast<float>(shifted + 0x38800000) - 0x1p-14f;
    const uint32_t magnitude = shifted < 0x00800000 ? bit_cast<uint32_t>(subnormal) : normal;
    return bit_cast<float>(magnitude | (bits & 0x8000) << 16);
  }

  static uint32_t narrow(float x) {
    const uint32_t bits = bit_cast<uint32_t>(x);
    const int32_t magnitude = bits & 0x7FFFFFFF;
    // Adding 0.5 leaves the subnormal half, rounded by the host, in the low bits.
    const uint32_t subnormal = bit_cast<uint32_t>(bit_cast<float>(magnitude) + 0.5f) - 0x3F000000;
    const uint32_t normal = (uint32_t(magnitude) - 0x38000000 + 0xFFF + (bits >> 13 & 1)) >> 13;
    const uint32_t finite = magnitude < 0x38800000 ? subnormal : normal;
    const uint32_t rounded = (magnitude >= 0x47800000 ? 0x7C00 : finite) | (bits >> 16 & 0x8000);
    return magnitude > 0x7F800000 ? kHalfNan : rounded;
  }
};

struct Bfloat {
  static constexpr int kMantissaBits = 7;

  static float widen(uint32_t bits) { return bit_cast<float>(bits << 16); }

  static uint32_t narrow(float x) {
    const uint32_t bits = bit_cast<uint32_t>(x);
    return x != x ? kHalfNan : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
  }
};

// `rounded` is the float nearest to some value, which exceeds it by `rest`. Returns the neighbour
// of that value whose last bit is set, from which a shorter format can be rounded without error.
inline float round_to_odd(float rounded, float rest) {
  const uint32_t bits = bit_cast<uint32_t>(rounded);
  const uint32_t shrinks = (bits ^ bit_cast<uint32_t>(rest)) >> 31;
  return (rest < 0) | (rest > 0) ? bit_cast<float>((bits - shrinks) | 1) : rounded;
}

}  // namespace kernelproof::sim
