// MFMA: D = A B + C, for square tiles spread over the whole wave.
#pragma once

#include "sim/cdna/instruction.h"

namespace kernelproof::sim::cdna {

enum class Element : uint32_t { F16, Bf16, I8, Fp8, Bf8, Xf32, F32, F64 };

constexpr uint32_t bytes_of(Element element) {
  constexpr uint32_t kBytes[] = {2, 2, 1, 1, 1, 4, 4, 8};
  return kBytes[uint32_t(element)];
}

// It travels as an instruction's mode.
struct MatrixShape {
  uint32_t side : 6, depth : 8, blocks : 5;  // several blocks are independent products
  uint32_t a : 3, b : 3;                     // Elements
  uint32_t sharing : 2, shared_block : 4;    // each 2^sharing blocks use one block's A
  uint32_t is_ocp : 1;

  uint32_t per_lane() const { return side * depth * blocks / kLanes; }
  uint32_t source_dwords() const { return per_lane() * bytes_of(Element(a)) / 4; }
  uint32_t result_dwords() const {
    return side * side * blocks / kLanes * (Element(a) == Element::F64 ? 2 : 1);
  }
};
static_assert(sizeof(MatrixShape) == sizeof(Instruction::mode));

Handler matrix_handler(MatrixShape shape);

}  // namespace kernelproof::sim::cdna
