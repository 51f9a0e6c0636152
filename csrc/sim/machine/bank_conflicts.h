// How many extra passes over the banks a shared-memory access needs.
#pragma once

#include <algorithm>

#include "sim/machine/pattern.h"

namespace kernelproof::sim {

// One pass serves a word from each bank, so wide accesses are served a group of lanes at a time.
// Lanes of a group conflict when they want different words of one bank.
inline uint32_t count_bank_conflicts(const Access& access, Pattern pattern, uint32_t banks) {
  constexpr uint32_t kBankBytes = 4;
  const int shift = first_lane(std::max(access.size, kBankBytes));
  const uint32_t group = banks * kBankBytes >> shift;  // lanes, and elements in a row of banks

  if (pattern.is_broadcast(access.lanes) || pattern.is_contiguous(access.lanes)) return 0;

  uint32_t conflicts = 0;
  for (uint32_t first = 0; first < kMaxLanes && access.lanes >> first; first += group) {
    const LaneMask repeats = pattern.repeats & ~lane_bit(first);
    const LaneMask lanes = access.lanes & low_bits(group) << first & ~repeats;
    const LaneMask after_first = lanes & (lanes - 1);
    if (!(after_first & ~pattern.follows)) continue;  // one stretch, no longer than a row

    uint32_t wanted[kMaxLanes];
    uint64_t busy = 0;
    bool clash = false;
    for (int lane : EachLane(lanes)) {
      const uint32_t element = access.address[lane] >> shift, column = element & (group - 1);
      clash |= (busy >> column & 1) && wanted[column] != element;
      busy |= 1ull << column;
      wanted[column] = element;
    }
    if (!clash) continue;

    uint8_t depth[kMaxLanes] = {};
    uint32_t count = 0, deepest = 0;
    for (int lane : EachLane(lanes)) {
      const uint32_t element = access.address[lane] >> shift;
      if (std::find(wanted, wanted + count, element) != wanted + count) continue;
      wanted[count++] = element;
      deepest = std::max<uint32_t>(deepest, ++depth[element & (group - 1)]);
    }
    conflicts += deepest - 1;
  }
  return conflicts;
}

}  // namespace kernelproof::sim
