// How an MI300's matrix cores add floats of under 32 bits, by the model that MMA-Sim publishes.
// The products of a block are aligned to the largest and truncated. Their sum and the accumulator
// are then aligned and rounded down, and the total is rounded to the nearest fp32.
#pragma once

#include <algorithm>

#include "sim/machine/float_math.h"

namespace kernelproof::sim::cdna {

constexpr int kKeptBits = 24, kExponentOfZero = -2000;

// A factor is not normalised if it is subnormal in its own format.
struct Factor {
  float significand;
  int32_t exponent;

  static Factor of(float value, int least_exponent) {
    const uint32_t bits = bit_cast<uint32_t>(value);
    const int32_t exponent = int32_t(bits >> 23 & 0xFF) - 127;
    const float normal = bit_cast<float>((bits & 0x807FFFFF) | 0x3F800000);
    const float subnormal = value * bit_cast<float>((127 - least_exponent) << 23);
    return {exponent < least_exponent ? subnormal : normal,
            value == 0 ? kExponentOfZero : std::max(exponent, least_exponent)};
  }
};

// The factors of a matrix at one depth, side by side.
struct FactorLine {
  const float* significands;
  const int32_t* exponents;
};

// For neighbouring results: `units` of 2^(exponent - kKeptBits).
template <int width>
struct Dots {
  int32_t units[width], exponents[width];

  // Of row i of A and the columns of B from j on, at every `step`th of `count` depths.
  void sum(const FactorLine* a, const FactorLine* b, int count, int step, int i, int j) {
    std::fill_n(units, width, 0), std::fill_n(exponents, width, kExponentOfZero);
    for (int k = 0; k < count; k += step) {
      const int32_t left = a[k].exponents[i], *__restrict right = b[k].exponents + j;
#pragma GCC ivdep
      for (int at = 0; at < width; ++at) exponents[at] = std::max(exponents[at], left + right[at]);
    }
    for (int k = 0; k < count; k += step) {
      const int32_t left = a[k].exponents[i] + kKeptBits + 127, *right = b[k].exponents + j;
      const float own = a[k].significands[i], *others = b[k].significands + j;
#pragma GCC ivdep
      for (int at = 0; at < width; ++at) {
        const int32_t scale = std::max(left + right[at] - exponents[at], 64);
        units[at] += int32_t(own * others[at] * bit_cast<float>(scale << 23));
      }
    }
  }

  void add(const Dots& other) {
    for (int at = 0; at < width; ++at) {
      const int32_t exponent = std::max(exponents[at], other.exponents[at]);
      units[at] = (units[at] >> std::min(exponent - exponents[at], 31)) +
                  (other.units[at] >> std::min(exponent - other.exponents[at], 31));
      exponents[at] = exponent;
    }
  }

  // With 8-bit factors, an accumulator that is far smaller than the products counts as 0.
  void add_to(float* __restrict sums, bool drops_small_sums) const {
    constexpr int kExtraBits = 8;
    const auto power_of_two = [](int32_t exponent) {
      return bit_cast<double>(int64_t{exponent + 1023} << 52);
    };
    const int32_t least_kept = drops_small_sums ? -kKeptBits - 1 : INT32_MIN;
    for (int at = 0; at < width; ++at) {
      const int32_t own = std::max(int32_t(bit_cast<uint32_t>(sums[at]) >> 23 & 0xFF) - 127, -126);
      const int32_t exponent = std::max(exponents[at], own);
      const int32_t extra = kExtraBits - (exponent == -126);  // a subnormal total keeps no more
      const double dot =
          std::floor(units[at] * power_of_two(std::max(exponents[at] - exponent, -900) + extra));
      const float sum = (own - exponent < least_kept) & (own < 128) ? 0 : sums[at];
      const double aligned = std::floor(sum * power_of_two(kKeptBits - exponent));
      const int64_t total = bit_cast<int64_t>((dot * power_of_two(-extra) + aligned) *
                                              power_of_two(exponent - kKeptBits));
      constexpr int64_t kBelow31Bits = (1 << (52 - 31)) - 1;
      sums[at] = bit_cast<double>((total + (total < 0 ? kBelow31Bits : 0)) & ~kBelow31Bits);
    }
  }
};

}  // namespace kernelproof::sim::cdna
