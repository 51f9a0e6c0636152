// The rule for FP8 factors, which a float multiplies exactly and without leaving its range.
#include <algorithm>
#include <array>
#include <cstring>

#include "sim/machine/float8.h"
#include "sim/machine/float_math.h"
#include "sim/ptx/tensor/tensor_sum.h"

namespace kernelproof::sim::ptx {
namespace {

constexpr int kRows = 16, kColumns = 8, kSlabDepth = 16, kExponentOfNothing = -1000;

struct Byte {
  float value;
  int32_t exponent;
};

const Byte* bytes_with(int mantissa_bits) {
  static const auto tables = [] {
    std::array<std::array<Byte, 256>, 2> all;
    for (int at = 0; at < 2 * 256; ++at) {
      const Float8 format{2 + at / 256, true};
      const float value = format.widen(at % 256);
      const int field = (at & 0x7F) >> format.mantissa_bits;
      all[at / 256][at % 256] = {
          value, value == 0 ? kExponentOfNothing : std::max(field, 1) - format.bias()};
    }
    return all;
  }();
  return tables[mantissa_bits - 2].data();
}

float cut_to(double sum, ByteRule rule) {
  const int kept = rule.gives_halves ? 23 : std::min<int>(rule.fraction_bits, 23);
  const double cut = bit_cast<double>(bit_cast<uint64_t>(sum) & -(uint64_t{1} << (52 - kept)));
  if (!rule.gives_halves) return float(cut) + 0;
  return Half::widen(Half::narrow(bit_cast<float>(bit_cast<uint32_t>(float(cut)) | (cut != sum)))) +
         0;
}

}  // namespace

void multiply_fp8(const Fragments& matrices, ByteRule rule) {
  const Byte *left = bytes_with(rule.left_mantissa), *right = bytes_with(rule.right_mantissa);
  float values[2 * kSlabDepth][kColumns], results[4][32];
  int32_t exponents[2 * kSlabDepth][kColumns];
  const int depth = matrices.slabs * kSlabDepth,
            block = std::min(depth, rule.block_slabs * kSlabDepth);
  for (int k = 0; k < depth; ++k) {
    const auto* const bytes = reinterpret_cast<const uint8_t*>(matrices.b[k / kSlabDepth]);
    for (int column = 0; column < kColumns; ++column) {
      const Byte factor = right[bytes[column * kSlabDepth + k % kSlabDepth]];
      values[k][column] = factor.value, exponents[k][column] = factor.exponent;
    }
  }

  for (int row = 0; row < kRows; ++row) {
    const int tile = row / 8, first_lane = row % 8 * 4;
    float sums[kColumns];
    for (int at = 0; at < kColumns; ++at)
      sums[at] = matrices.c[2 * tile + at % 2][first_lane + at / 2];
    const auto own = [&](int k) {
      return left[reinterpret_cast<const uint8_t*>(matrices.a[k / kSlabDepth][tile] +
                                                   first_lane)[k % kSlabDepth]];
    };
    for (int first = 0; first < depth; first += block) {
      int32_t largest[kColumns], units[kColumns] = {};
      float scales[kColumns], plain[kColumns] = {};
      for (int at = 0; at < kColumns; ++at) {
        const int32_t field = int32_t(bit_cast<uint32_t>(sums[at]) >> 23 & 0xFF) - 127;
        largest[at] = sums[at] == 0 ? (rule.gives_halves ? -21 : -133)
                                    : std::max(field, rule.gives_halves ? -14 : -126);
      }
      for (int k = first; k < first + block; ++k) {
        const int32_t exponent = own(k).exponent;
        for (int at = 0; at < kColumns; ++at)
          largest[at] = std::max(largest[at], exponent + exponents[k][at]);
      }
      // Where that is clamped, every product is 0.
      for (int at = 0; at < kColumns; ++at) {
        scales[at] = bit_cast<float>(std::min(127 + rule.fraction_bits - largest[at], 254) << 23);
      }
      for (int k = first; k < first + block; ++k) {
        const float value = own(k).value;
        for (int at = 0; at < kColumns; ++at) {
          const float product = value * values[k][at];
          plain[at] += product, units[at] += int32_t(product * scales[at]);
        }
      }
      for (int at = 0; at < kColumns; ++at) {
        const double unit =
            bit_cast<double>(int64_t{1023 + largest[at] - rule.fraction_bits} << 52);
        const bool is_finite = std::isfinite(plain[at]) && std::isfinite(sums[at]);
        sums[at] = is_finite ? cut_to((units[at] + std::trunc(sums[at] / unit)) * unit, rule)
                             : canonical(plain[at] + sums[at]);
      }
    }
    for (int at = 0; at < kColumns; ++at)
      results[2 * tile + at % 2][first_lane + at / 2] = sums[at];
  }
  for (int index = 0; index < 4; ++index)
    std::memcpy(matrices.d[index], results[index], sizeof results[0]);
}

}  // namespace kernelproof::sim::ptx
