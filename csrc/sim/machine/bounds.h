// The bounds and alignment check of the memories that start at address 0.
#pragma once

#include "sim/machine/access.h"
#include "sim/machine/launch.h"
#include "sim/machine/text.h"

namespace kernelproof::sim {

// Reports the lanes that do not fit into `limit` bytes, and returns the access without them.
inline Access within_bounds(const BlockContext& block, Access access, uint64_t limit,
                            const char* what) {
  const uint32_t size = access.size;
  const uint64_t starts = limit < size ? 0 : limit - size + 1;
  for (int lane : EachLane(access.lanes)) {
    const uint64_t address = access.address[lane];
    const bool aligned = (address & (size - 1)) == 0;
    if (__builtin_expect(aligned && address < starts, true)) continue;
    access.lanes &= ~lane_bit(lane);
    block.report(aligned ? FindingKind::OutOfBounds : FindingKind::Misaligned, access.site,
                 access.thread_of(lane), address,
                 text({"a ", what, " of ", size, " bytes ",
                       aligned ? "is outside the " : "is not aligned to ", aligned ? limit : size,
                       aligned ? " bytes that there are" : " bytes"}));
  }
  return access;
}

inline void zero_lanes(Payload& payload, LaneMask lanes, uint32_t size) {
  for (int lane : EachLane(lanes)) std::memset(payload.bytes + lane * size, 0, size);
}

}  // namespace kernelproof::sim
