// Prints the worst errors of simd/math.h, in units of 2^-24, over every 1021st float. The first
// line has tanhc's. With AVX-512, a third line has those of simd/piecewise.h.
#include <algorithm>
#include <cmath>
#include <cstdio>

#include "cpu/simd/math.h"
#include "cpu/simd/piecewise.h"

namespace simd = kp::cpu::KP_ISA;

// exp2 must be 0 below `zero_below`, and infinite above `infinite_above`.
template <typename Exp2, typename Cdf>
void print_errors(Exp2 exp2, Cdf normal_cdf, double zero_below, double infinite_above) {
  double worst_exp2 = 0, worst_cdf = 0;
  int wrong_ends = 0;
  for (uint64_t bits = 0; bits < uint64_t{1} << 32; bits += 1021) {
    const float x = simd::bit_cast<float>(static_cast<uint32_t>(bits));
    if (std::abs(x) < 0x1p-40f && bits % 64 != 0) continue;  // these are all alike, and slow
    const double power = exp2(simd::splat(x))[0], cdf = normal_cdf(simd::splat(x))[0];
    if (std::isnan(x) || std::isnan(power) || std::isnan(cdf)) {
      wrong_ends += !(std::isnan(x) && std::isnan(power) && std::isnan(cdf));
      continue;
    }
    worst_cdf = std::max(worst_cdf, std::abs(cdf - std::erfc(-x / std::sqrt(2.0)) / 2));
    if (x < zero_below) wrong_ends += power != 0;
    if (x > infinite_above) wrong_ends += !std::isinf(power);
    if (x >= -126 && x < 127.5) {
      worst_exp2 = std::max(worst_exp2, std::abs(power / std::exp2(double{x}) - 1));
    }
  }
  std::printf("%g %g %d\n", worst_exp2 * 0x1p24, worst_cdf * 0x1p24, wrong_ends);
}

// Relative to the true value, with x clamped as tanhc clamps it.
double tanhc_error() {
  double worst = 0;
  for (uint32_t bits = simd::bit_cast<uint32_t>(0x1p-20f); bits <= 0x7f800000; bits += 1021) {
    const float x = simd::bit_cast<float>(bits);
    const double clamped = std::min(x, 9.0f), exact = std::tanh(clamped) / clamped;
    worst = std::max(worst, std::abs(simd::tanhc(simd::splat(x))[0] / exact - 1));
  }
  return worst * 0x1p24;
}

int main() {
  std::printf("%g\n", tanhc_error());
  print_errors(simd::exp2, simd::normal_cdf, -126.5, 127.5);
#ifdef __AVX512F__
  const simd::PiecewiseExp2 exp2;
  const simd::PiecewiseNormal normal;
  print_errors([&](simd::Floats x) { return exp2.split(x).coarse * exp2.fine(exp2.split(x).rest); },
               [&](simd::Floats x) { return x == x ? normal.at(x, normal.find(x)) : x; }, -151,
               128);
#endif
}
