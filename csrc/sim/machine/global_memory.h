// A block's checked and counted way into global memory.
#pragma once

#include <array>

#include "sim/machine/races/block_history.h"
#include "sim/machine/races/copy_sources.h"
#include "sim/machine/races/grid_history.h"
#include "sim/machine/races/narrow_swaps.h"

namespace kernelproof::sim {

// An access that fails a check is reported and left out; a load then gives zeros.
class GlobalMemory {
 public:
  GlobalMemory(BlockContext& block, Ordering& ordering)
      : block_(block),
        ordering_(ordering),
        idle_reads_(block, ordering),
        within_block_(block, ordering, FindingKind::GlobalRace, &idle_reads_),
        across_blocks_(block, ordering, FindingKind::GlobalRace),
        sources_(block, ordering) {}

  void load(const Access& access, Payload& payload);
  // Reads only the first `bytes` of the element of the access's one lane.
  void load_prefix(const Access& access, uint32_t bytes, Payload& payload);
  void store(const Access& access, const Payload& payload);
  void update(const Access& access, const AtomicUpdate& update, Payload& previous);

  // The loads with kAsync from now on are this copy's, and go on until it lands.
  uint64_t open_copy() { return sources_.open(); }
  void land_copy(uint64_t copy, LaneMask lanes, Agent copier);
  // For the checks alone: a load that is still going on now.
  void read_again(const Access& access);

  void end_block() { idle_reads_.end_block(), sources_.end_block(); }

 private:
  // A stretch of one allocation that is known to be accessible.
  struct Window {
    AddressRange range;
    const Allocation* allocation = nullptr;
  };

  // Calls visit(placed, allocation) for the lanes in each. Returns the lanes that it rejects.
  template <class Visit>
  LaneMask for_each_allocation(const Access& access, Traits traits, Visit visit);
  LaneMask find_owners(const Access& access, Traits traits, const Allocation** owners);
  const Allocation* locate(uint32_t site, uint64_t address, uint64_t bytes);
  const Allocation& in_use(const Allocation& allocation, const Placed& placed);
  const Allocation* move_window(Window& window, uint64_t address, uint64_t bytes);
  void reject(const Access& access, int lane, uint32_t bytes, Traits traits);

  void read(const Placed& placed, const Allocation& allocation, Payload& payload);
  void read_strongly(Placed& placed, const Allocation& allocation, Payload& payload);
  void mark_undefined(const Access& access, const Allocation& allocation, Payload& payload);
  void remember_reads(const Placed& placed, const Allocation& allocation, bool only_silent);
  void write(Placed& placed, const Allocation& allocation, const Payload& payload);
  void apply(Placed& placed, const Allocation& allocation, const AtomicUpdate& update,
             Payload& previous, NarrowSwaps& narrow);
  void note_footprints(const Placed& placed);
  void note_footprint(const Placed& placed, Footprint& footprint);
  void stamp(const Placed& placed, Run run, Footprint::Part part, Footprint& footprint);
  SiteCounters& count(const Placed& placed, bool reads, bool writes);

  BlockContext& block_;
  Ordering& ordering_;
  IdleReads idle_reads_;
  BlockHistory within_block_;
  GridHistory across_blocks_;
  CopySources sources_;
  std::array<Window, 128> windows_;  // by site: an instruction tends to stay in one allocation
};

}  // namespace kernelproof::sim
