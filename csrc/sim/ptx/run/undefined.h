// Undefined values travel through registers, bit by bit, and are reported only where they would
// have an effect. Correct code computes with them and then selects something else.
#pragma once

#include "sim/ptx/run/warp.h"

namespace kernelproof::sim::ptx {

constexpr uint32_t kNeverWritten = ~0u;  // as Warp::origin
// With its site, the origin of a wgmma's results, which count as undefined until it is waited for.
constexpr uint32_t kInFlight = 1u << 30;
inline bool is_in_flight(uint32_t origin) { return origin >> 30 == 1; }

uint64_t undefined_bits(const Warp& warp, Reg reg, int lane);
void set_undefined_bits(Warp& warp, Reg reg, int lane, uint64_t bits);

// Makes `reg` wholly undefined in the lanes `spoiled`, and defined in the rest of `lanes`.
void spoil(Warp& warp, Reg reg, Mask lanes, Mask spoiled, uint32_t origin);

// Runs an instruction that has something undefined in its guard, its operands or its destination.
void run_with_undefined(Warp& warp, const Instruction& in, Mask active);

void report_undefined(Warp& warp, uint32_t site, Reg reg, Mask lanes, const char* use);

// Reports if `reg` is undefined in any of `lanes`, and returns the others.
inline Mask require_defined(Warp& warp, uint32_t site, Reg reg, Mask lanes, const char* use) {
  const Mask bad = warp.undefined[reg] & lanes;
  if (__builtin_expect(bad != 0, false)) report_undefined(warp, site, reg, bad, use);
  return lanes & ~bad;
}

// All the registers of one lane.
struct SavedRegister {
  uint64_t value, undefined_bits;
};
std::vector<SavedRegister> save_lane(const Warp& warp, int lane);
void restore_lane(Warp& warp, int lane, const std::vector<SavedRegister>& saved);

// Copies values together with their undefined bits. `to` may be a reserved row.
void copy_lanes(Warp& warp, Reg to, Reg from, Mask lanes);

}  // namespace kernelproof::sim::ptx
