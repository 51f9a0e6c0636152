// How the addresses of neighbouring lanes are related. Most accesses are a few stretches of equal
// or consecutive addresses, and a check need then look only at the ends of each.
#pragma once

#include "sim/machine/access.h"

namespace kernelproof::sim {

// A lane is in a set only if the lane before it takes part too.
struct Pattern {
  LaneMask repeats = 0;  // it has the address of the lane before
  LaneMask follows = 0;  // its element comes right after that lane's

  // Whether all of `lanes` make one stretch, of either kind.
  bool is_broadcast(LaneMask lanes) const { return lanes && repeats == (lanes & (lanes - 1)); }
  bool is_contiguous(LaneMask lanes) const { return lanes && follows == (lanes & (lanes - 1)); }
  // The lanes after `lane` that carry on its stretch of consecutive elements.
  uint32_t followers(int lane) const { return first_lane(~(follows >> lane >> 1)); }
  // The same, for a stretch of equal addresses.
  uint32_t repeaters(int lane) const { return first_lane(~(repeats >> lane >> 1)); }
};

Pattern pattern_of(const Access& access);

}  // namespace kernelproof::sim
