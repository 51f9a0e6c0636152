// How NVIDIA's tensor cores add, bit for bit. The products are taken in blocks, with the sum so far
// as one more term. Each is exact and not normalised. All are aligned to the largest exponent and
// truncated, and so is their sum. See Khattak and Mikaitis, "Accurate models of NVIDIA tensor
// cores".
#pragma once

#include <cstdint>

#include "sim/ptx/types.h"

namespace kernelproof::sim::ptx {

struct SumRule {
  uint8_t fraction_bits;  // that a term keeps below the largest exponent
  uint8_t block_slabs;    // a slab is 16 bytes of a row of A
  bool gives_halves;      // each block's sum is then rounded to the nearest fp16

  static constexpr SumRule of(bool is_hopper, bool gives_halves) {
    return {uint8_t(24 + is_hopper), uint8_t(1 + is_hopper), gives_halves};
  }
  // A zero counts as having this exponent.
  int least_exponent() const { return (gives_halves ? 4 : -108) - fraction_bits; }
};

// The registers of D = A B + C for a result of 16 by 8, each as its 32 lanes. D may be any other.
struct Fragments {
  int slabs;
  const uint32_t *a[2][2], *b[2];  // by slab, and for A by tile of rows
  const float* c[4];
  float* d[4];
};

using TensorProduct = void (*)(const Fragments&, SumRule);

// For fp16, bf16 or tf32 factors.
TensorProduct tensor_product(Type factors, SumRule rule, int slabs);

struct ByteRule {
  uint8_t left_mantissa, right_mantissa;
  uint8_t fraction_bits;  // if fewer than a float's, the sum keeps no more either
  uint8_t block_slabs;
  bool gives_halves;
  uint8_t unused[3];
};

void multiply_fp8(const Fragments& matrices, ByteRule rule);

}  // namespace kernelproof::sim::ptx
