// Up to what time the accesses of a block's threads are known to be complete.
#pragma once

#include <algorithm>
#include <vector>

#include "sim/machine/lanes.h"

namespace kernelproof::sim {

// A block's own count of its synchronisations.
using Time = uint32_t;
// A warp, by its index, or from kFirstCopier on the copies that arrive at one mbarrier.
using Agent = uint32_t;
constexpr Agent kFirstCopier = 64;

// Lanes mostly synchronise together, so it keeps sets of them, and only those that it has met.
class Clock {
 public:
  struct Entry {
    Agent agent;
    Time time;
    LaneMask lanes;
  };

  LaneMask lanes_past(Agent agent, Time time) const {
    LaneMask lanes = 0;
    for (const Entry& entry : entries) {
      if (entry.agent == agent && entry.time >= time) lanes |= entry.lanes;
    }
    return lanes;
  }

  void add(Entry added) {
    Entry* room = nullptr;
    for (Entry& entry : entries) {
      if (entry.agent != added.agent) continue;
      entry.time >= added.time ? added.lanes &= ~entry.lanes : entry.lanes &= ~added.lanes;
      if (!entry.lanes) room = &entry;
    }
    if (added.lanes) (room ? *room : entries.emplace_back()) = added;
  }

  void join(const Clock& other) {
    if (entries.empty()) return void(entries = other.entries);
    for (const Entry& entry : other.entries) add(entry);
  }

  std::vector<Entry> entries;
};

}  // namespace kernelproof::sim
