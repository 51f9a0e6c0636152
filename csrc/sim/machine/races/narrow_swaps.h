// An atomic of 1 or 2 bytes is compiled to a loop that swaps the word around them. Such a swap
// counts as an update of the bytes that it changes, and as only a guess at the others.
#pragma once

#include "sim/machine/races/touch.h"

namespace kernelproof::sim {

class NarrowSwaps {
 public:
  NarrowSwaps(const Access& access, const AtomicUpdate& update)
      : access_(access), applies_(update.kind == AtomicUpdate::Compare && access.size == 4) {}

  // For a lane that has changed memory. Returns what it has written, as bits of its sector.
  uint32_t note(int lane, const uint8_t* old, const uint8_t* now) {
    const uint64_t address = access_.address[lane];
    uint32_t changed = 0;
    for (uint32_t at = 0; applies_ && at < access_.size; ++at)
      changed |= (old[at] != now[at]) << at;
    if (changed == 1 || changed == 2 || changed == 3 || (changed && changed % 4 == 0)) {
      lanes_[lane_count(changed) - 1] |= lane_bit(lane);
      addresses_[lane] = address + first_lane(changed);
    } else {
      changed = low_bits(access_.size);
    }
    return changed << address % kSectorBytes;
  }

  // Calls visit(placed) for the narrow updates, and leaves the whole ones silent in their lanes.
  template <class Visit>
  void split(Placed& whole, Visit visit) const {
    for (const uint32_t size : {1, 2}) {
      Access narrow = access_;
      narrow.lanes = lanes_[size - 1], narrow.address = addresses_, narrow.size = size;
      if (!narrow.lanes) continue;
      Shape shape;
      shape.take(narrow);
      visit(Placed{narrow, shape, narrow.base(), whole.zones, whole.traits});
      whole.silent |= narrow.lanes;
    }
  }

 private:
  const Access& access_;
  const bool applies_;
  LaneMask lanes_[2] = {};  // by size
  uint64_t addresses_[kMaxLanes] = {};
};

}  // namespace kernelproof::sim
