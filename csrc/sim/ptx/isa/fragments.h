// How a warp holds a matrix. Lane l is member l % 4 of group l / 4; a group holds one row of an
// 8-row tile of A or of the accumulator, or one column of B.
#pragma once

#include "sim/ptx/compile/lowering.h"
#include "sim/ptx/run/warp.h"

namespace kernelproof::sim::ptx {

constexpr int kGroupLanes = 4;
constexpr int kTileRows = kWarpSize / kGroupLanes;

// Reports, and returns false, unless all 32 lanes are there.
inline bool has_whole_warp(const Warp& warp, const Instruction& in, Mask lanes) {
  if (lanes == kAllLanes) return true;
  warp.fail(FindingKind::BarrierDivergence, in.site, first_lane(lanes),
            "a matrix instruction needs all 32 lanes of the warp");
  return false;
}

void lower_mma(Lowering& to);

}  // namespace kernelproof::sim::ptx
