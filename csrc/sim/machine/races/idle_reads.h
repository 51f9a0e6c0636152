// Triton gives a small tensor to several threads. All of them load it, and only one stores the
// result, so in place the others' loads race and do no harm. Such a race waits for the block's end,
// and is dropped if its reader has made none of the stores that the value could reach.
#pragma once

#include <map>

#include "sim/machine/races/race_report.h"

namespace kernelproof::sim {

class IdleReads {
 public:
  IdleReads(BlockContext& block, Ordering& ordering) : block_(block), ordering_(ordering) {}

  void note_store(const Access& access) {
    if (const uint64_t own = stores_of(access.site)) {
      storers_.resize(Site::kStoreBits * kMaxBlockWarps);
      storers_[first_lane(own) * kMaxBlockWarps + ordering_.warp_of(access.first_thread)] |=
          access.lanes;
    }
  }
  // Whether it keeps the race, of one later thread, for later.
  bool puts_off(const Access& access, Conflict conflict, const Touch& later);
  void end_block();

 private:
  struct Waiting {
    Race race;
    LaneMask readers;
  };

  uint64_t stores_of(uint32_t site) const { return block_.launch.listing.sites[site].stores; }

  BlockContext& block_;
  Ordering& ordering_;
  std::vector<LaneMask> storers_;                             // by store and warp
  std::map<std::pair<uint32_t, uint32_t>, Waiting> waiting_;  // by the read's site and warp
};

}  // namespace kernelproof::sim
