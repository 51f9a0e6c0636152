#include "sim/ptx/tensor/tensor_sum.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#include <algorithm>
#include <cstring>

#include "sim/machine/float_math.h"
#include "sim/machine/host_cpu.h"
#include "sim/machine/lanes.h"

namespace kernelproof::sim::ptx {
namespace {

constexpr int kLanes = 32, kMembers = 4;

struct Term {
  double value;
  int exponent;
};

Term term_of(float value, bool is_half) {
  const int exponent = int(bit_cast<uint32_t>(value) >> 23 & 0xFF) - 127;
  return {value, std::max(exponent, is_half ? -14 : -126)};
}

Term factor_of(Type type, uint32_t word, int half) {
  if (type == Type::TF32) return term_of(bit_cast<float>(word & ~0x1FFFu), false);
  word >>= 16 * half;
  return term_of(type == Type::F16 ? Half::widen(word) : Bfloat::widen(word), type == Type::F16);
}

float aligned_sum(const Term* terms, int count, SumRule rule) {
  int largest = rule.least_exponent();
  double plain = 0;
  for (int index = 0; index < count; ++index) {
    plain += terms[index].value;
    if (terms[index].value != 0) largest = std::max(largest, terms[index].exponent);
  }
  if (!std::isfinite(plain)) return canonical(float(plain));
  const double scale = std::ldexp(1.0, rule.fraction_bits - largest);
  int64_t units = 0;
  for (int index = 0; index < count; ++index) units += int64_t(terms[index].value * scale);

  const double sum = units / scale;
  if (std::fabs(sum) >= 0x1p128) return float(sum);
  uint32_t bits = bit_cast<uint32_t>(float(sum));
  const bool is_exact = float(sum) == sum;
  bits -= std::fabs(float(sum)) > std::fabs(sum);
  const float result = rule.gives_halves
                           ? Half::widen(Half::narrow(bit_cast<float>(bits | !is_exact)))
                           : bit_cast<float>(bits);
  return result == 0 ? 0 : result;
}

// The rule itself, for any values. The vector code leaves the rare ones to it.
float one_result(Type type, const Fragments& matrices, SumRule rule, int index, int lane) {
  const int row = lane / kMembers, column = 2 * (lane % kMembers) + index % 2;
  const int block = std::min<int>(rule.block_slabs, matrices.slabs);
  float sum = matrices.c[index][lane];
  for (int first = 0; first < matrices.slabs; first += block) {
    Term terms[1 + 2 * 2 * kMembers] = {term_of(sum, rule.gives_halves)};
    int count = 1;
    for (int slab = first; slab < first + block; ++slab) {
      for (int member = 0; member < kMembers; ++member) {
        for (int half = 0; half < (type == Type::TF32 ? 1 : 2); ++half) {
          const Term a =
              factor_of(type, matrices.a[slab][index / 2][row * kMembers + member], half);
          const Term b = factor_of(type, matrices.b[slab][column * kMembers + member], half);
          terms[count++] = {a.value * b.value, a.exponent + b.exponent};
        }
      }
    }
    sum = aligned_sum(terms, count, rule);
  }
  return sum;
}

// GCC picks a vector comparison's instructions as it parses it, so each width is parsed anew.
namespace four_wide {
#define KP_WIDTH 4
#include "sim/ptx/tensor/tensor_sum.inc"
}  // namespace four_wide

#if defined(__x86_64__)
#pragma GCC push_options
#pragma GCC target("avx2")
namespace eight_wide {
#define KP_WIDTH 8
#include "sim/ptx/tensor/tensor_sum.inc"
}  // namespace eight_wide
#pragma GCC target("avx512f,avx512bw,avx512dq,avx512vl")
namespace sixteen_wide {
#define KP_WIDTH 16
#include "sim/ptx/tensor/tensor_sum.inc"
}  // namespace sixteen_wide
#pragma GCC pop_options
#endif

}  // namespace

TensorProduct tensor_product(Type factors, SumRule rule, int slabs) {
#if defined(__x86_64__)
  if (use_avx512()) return sixteen_wide::product_of(factors, rule, slabs);
  if (use_avx2()) return eight_wide::product_of(factors, rule, slabs);
#endif
  return four_wide::product_of(factors, rule, slabs);
}

}  // namespace kernelproof::sim::ptx
