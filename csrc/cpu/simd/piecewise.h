// Functions in 32 pieces. With AVX-512 one instruction picks each lane's piece from two registers,
// which leaves a far shorter polynomial than those of math.h.
#pragma once

#include <cmath>

#include "cpu/simd/math.h"

#ifdef __AVX512F__
namespace kp::cpu::KP_ISA {

constexpr int kPieces = 32;

// 2^x as the product of two factors, within 4 · 2^-24 of it where that is a normal number.
class PiecewiseExp2 {
 public:
  PiecewiseExp2() {
    for (int i = 0; i < kPieces; ++i) steps_[i] = std::exp2(i / double{kPieces});
  }

  struct Parts {
    Floats coarse, rest;  // 2^x = coarse · fine(rest)
  };
  KP_INLINE Parts split(Floats x) const {
    const Floats rest = beyond_nearest<5>(x), steps = x - rest;
    const auto piece = bit_cast<Words>(steps + 0x1.8p18f);  // there a float's last place is 1/32
    return {times_two_to_floor_of(pick(steps_, piece), steps), rest};
  }
  static KP_INLINE Floats fine(Floats rest) {
    return polynomial(rest, 1.0f, 0.693157345f, 0.240228452f);  // minimax on [-1/64, 1/64]
  }

 private:
  alignas(64) float steps_[kPieces];
};

// The standard normal distribution function, within 5 · 2^-24 of it. Beyond ±5.55 it is 0 or 1, and
// for a NaN it is a number.
class PiecewiseNormal {
 public:
  // Each piece is the tail's Taylor series, with Chebyshev's economies for its 4th and 5th powers.
  PiecewiseNormal() {
    for (int i = 0; i < kPieces - 1; ++i) {
      const double x = i / kPerUnit, h = 1 / kPerUnit;
      const double slope = -h * std::exp(-x * x / 2) / std::sqrt(2 * M_PI);
      const double fourth = slope * h * h * h * x * (3 - x * x) / 24;
      const double fifth = slope * h * h * h * h * (3 + x * x * (x * x - 6)) / 120;
      terms_[0][i] = std::erfc(x * M_SQRT1_2) / 2 - fourth / 128;
      terms_[1][i] = slope - fifth * 5 / 256;
      terms_[2][i] = slope * h * -x / 2 + fourth / 4;
      terms_[3][i] = slope * h * h * (x * x - 1) / 6 + fifth * 5 / 16;
    }
  }

  struct Place {
    Words piece;
    Floats offset;  // from its middle, in pieces
  };
  static KP_INLINE Place find(Floats x) {
    constexpr float kRounder = 0x1.8p23f;
    const Floats size = min_abs(x, splat((kPieces - 1) / kPerUnit));
    const Floats piece = fma(size, splat(kPerUnit), splat(kRounder));
    return {bit_cast<Words>(piece), fma(size, splat(kPerUnit), kRounder - piece)};
  }
  KP_INLINE Floats at(Floats x, Place place) const {
    Floats tail = pick(terms_[3], place.piece);
#pragma GCC unroll 3
    for (int i = 2; i >= 0; --i) tail = fma(tail, place.offset, pick(terms_[i], place.piece));
    return x > 0 ? 1.0f - tail : tail;
  }

 private:
  static constexpr double kPerUnit = 5.5;
  alignas(64) float terms_[4][kPieces] = {};
};

}  // namespace kp::cpu::KP_ISA
#endif
