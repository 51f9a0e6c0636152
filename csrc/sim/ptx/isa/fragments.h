// How a warp holds a matrix. Lane l is member l % 4 of group l / 4; a group holds one row of an
// 8-row tile of A or of the accumulator, or one column of B.
#pragma once

#include <array>

#include "sim/ptx/compile/lowering.h"
#include "sim/ptx/run/warp.h"

namespace kernelproof::sim::ptx {

constexpr int kGroupLanes = 4;
constexpr int kTileRows = kWarpSize / kGroupLanes;
constexpr uint32_t kSlabBytes = 16;  // of a row of A, or a column of B, in one register of a group

// Reports, and returns false, unless all 32 lanes are there.
inline bool has_whole_warp(const Warp& warp, const Instruction& in, Mask lanes) {
  if (lanes == kAllLanes) return true;
  warp.fail(FindingKind::BarrierDivergence, in.site, first_lane(lanes),
            "a matrix instruction needs all 32 lanes of the warp");
  return false;
}

using Registers = std::vector<Reg>;

// D = A B + C. A goes by slab and then by tile of rows, B by tile of columns and then by slab, and
// C and D by tile of columns, then of rows.
struct MatrixProduct {
  uint32_t rows, columns, depth;
  Type d, a, b, c;
  uint8_t fp8_mantissas[2] = {};  // if A and B, which then count as bytes, are FP8
  bool is_wgmma = false;

  uint32_t slabs() const { return depth * bytes_of(a) / (a == Type::F64 ? 32 : kSlabBytes); }
  uint32_t sum_registers(Type type) const { return rows * columns / (is_half(type) ? 64 : 32); }
};

void take_factor_types(Lowering& to, MatrixProduct& product);
// The step for each tile. Takes the modifiers that concern the arithmetic.
Instruction product_step(Lowering& to, const MatrixProduct& product);
// C and D are as the instruction has them, halves in pairs.
Registers emit_product(Lowering& to, const MatrixProduct& product, const Instruction& step,
                       const Registers& a, const Registers& b, const Registers& c);
// The step of ldmatrix, still without its address and its registers.
Instruction tile_load(Lowering& to, bool transposes);

// Reads D, A, B and C from operands 0 to 3. A and B may have more registers than are used.
void lower_product(Lowering& to, const MatrixProduct& product, size_t a_registers,
                   size_t b_registers);
void lower_mma(Lowering& to);
void lower_wmma(Lowering& to);

}  // namespace kernelproof::sim::ptx
