// The global memory that a block's asynchronous copies read. They read it until they are waited
// for.
#pragma once

#include "sim/machine/races/ordering.h"

namespace kernelproof::sim {

// The histories have each read as its copy starts. This adds its end, and costs next to nothing
// unless the block also writes to the allocation.
class CopySources {
 public:
  CopySources(BlockContext& block, Ordering& ordering) : block_(block), ordering_(ordering) {}

  // Names the copy to which the reads from now on belong.
  uint64_t open();
  void add(const Placed& read);
  // With a copier, that lands it rather than its threads. Calls visit(access) for each of its reads
  // if other blocks can be told of that.
  template <class Visit>
  void land(uint64_t copy, LaneMask lanes, Agent copier, Visit visit) {
    auto read = std::partition_point(reads_.begin() + over_, reads_.end(),
                                     [&](const Read& it) { return it.copy < copy; });
    for (; read != reads_.end() && read->copy == copy; ++read) {
      const LaneMask landing = read->in_flight & lanes;
      if (!landing) continue;
      if (!read->landed) read->landed = ordering_.now(), read->copier = copier;
      read->in_flight &= ~landing;
      if (!block_.launch.habits.signals_between_blocks()) continue;
      uint64_t addresses[kMaxLanes] = {};
      read->for_each_lane([&](int lane, uint64_t address) { addresses[lane] = address; });
      visit(Access{read->site, read->first_thread, landing, addresses, read->size, read->traits});
    }
  }

  void check(const Placed& write) {
    if (write.zones & zones_) check_closely(write);
  }
  void end_block() { reads_.clear(), over_ = zones_ = 0; }

 private:
  static constexpr int kMostRuns = 32;  // only PTX has such copies

  struct Read {
    Read(uint64_t copy, const Placed& placed);

    template <class Visit>
    void for_each_lane(Visit visit) const {
      for (const Run& run : Runs{runs, runs + run_count}) {
        for (uint32_t index = 0; index < run.count; ++index) {
          visit(run.lane + index, base + run.offset + run.spread * index * size);
        }
      }
    }

    uint64_t copy, base;
    AddressRange hull;
    LaneMask in_flight;
    uint32_t site, first_thread, size, run_count;
    Traits traits;
    Time landed = 0;
    Agent copier = 0;
    Run runs[kMostRuns];
  };

  void check_closely(const Placed& write);
  void check_lanes(const Read& read, int reader, const Placed& write, int writer);

  BlockContext& block_;
  Ordering& ordering_;
  std::vector<Read> reads_;
  size_t over_ = 0;  // so many of the first no longer matter
  uint64_t copies_ = 0, zones_ = 0;
};

}  // namespace kernelproof::sim
