// The four 8-bit float formats. AMD calls those with four exponent bits fp8, and with five bf8.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace kernelproof::sim {

// OCP's formats follow IEEE, but fp8 has no infinity. In the FNUZ ones, -0 is the only NaN.
struct Float8 {
  int mantissa_bits;
  bool is_ocp;

  int bias() const { return (mantissa_bits == 3 ? 8 : 16) - is_ocp; }
  bool has_infinity() const { return is_ocp && mantissa_bits == 2; }
  uint32_t largest() const { return !is_ocp ? 0x7F : has_infinity() ? 0x7B : 0x7E; }

  float widen(uint32_t bits) const {
    const uint32_t magnitude = bits & 0x7F, exponent = std::max(magnitude >> mantissa_bits, 1u);
    float value = std::ldexp(float(magnitude - ((exponent - 1) << mantissa_bits)),
                             int(exponent) - bias() - mantissa_bits);
    if (magnitude > largest()) value = has_infinity() && magnitude == 0x7C ? INFINITY : NAN;
    if (!is_ocp && (bits & 0xFF) == 0x80) return NAN;
    return bits & 0x80 ? -value : value;
  }

  // To nearest, ties to even.
  uint32_t narrow(float value, bool saturates) const {
    const uint32_t sign = std::signbit(value) ? 0x80 : 0, nan = is_ocp ? sign | 0x7F : 0x80;
    if (std::isnan(value)) return nan;
    if (std::isfinite(value)) {
      const int exponent = std::max(std::ilogb(value), 1 - bias());
      const uint32_t steps = std::rint(std::ldexp(std::fabs(value), mantissa_bits - exponent));
      const uint32_t magnitude = ((exponent + bias() - 1) << mantissa_bits) + steps;
      if (magnitude <= largest()) return magnitude || is_ocp ? sign | magnitude : 0;
      if (saturates) return sign | largest();
    }
    return has_infinity() ? sign | 0x7C : nan;
  }
};

}  // namespace kernelproof::sim
