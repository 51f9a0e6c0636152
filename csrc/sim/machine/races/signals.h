// What threads tell each other through fences and flags. A vector clock over a grid would cost its
// size at each atomic, so this is a graph that grows by a node, and is searched only when two
// accesses conflict.
#pragma once

#include <array>
#include <deque>
#include <queue>
#include <unordered_map>

#include "sim/machine/allocation.h"
#include "sim/machine/races/clock.h"

namespace kernelproof::sim {

// All the accesses that a node leads to. A node serves each lane of a warp apart.
struct Link {
  static constexpr int8_t kOwnLane = -1, kEveryLane = -2;

  uint32_t node = 0;  // 0 leads nowhere
  int8_t lane = kEveryLane;

  bool operator==(Link other) const { return node == other.node && lane == other.lane; }
  bool operator!=(Link other) const { return !(*this == other); }
  bool varies() const { return lane == kOwnLane; }
  Link for_lane(int own) const { return {node, varies() ? int8_t(own) : lane}; }
  Link seen_from(int own) const { return {node, lane == own ? kOwnLane : lane}; }
};

// What a strong read of each word of memory tells a thread.
class Flags {
 public:
  static constexpr uint32_t kWordBytes = 4;

  Link at(uint64_t address) const {
    const auto found = sectors_.find(address / kSectorBytes);
    return found == sectors_.end() ? Link{} : found->second[address % kSectorBytes / kWordBytes];
  }
  void set(uint64_t address, Link link) {
    if (link.node || at(address).node) {
      sectors_[address / kSectorBytes][address % kSectorBytes / kWordBytes] = link;
    }
  }
  void clear() { sectors_ = {}; }

 private:
  std::unordered_map<uint64_t, std::array<Link, kSectorBytes / kWordBytes>> sectors_;
};

class Signals {
 public:
  struct Release {
    uint32_t block;
    Agent warp;
    Time time, barrier;  // all of the block's accesses before `barrier` are complete
  };
  struct Coverage {
    LaneMask lanes = 0;
    bool has_later_release = false;  // of that block, whatever it covers
  };

  void clear();

  Link release(Release release, const Clock& seen, Link acquired);
  Link join(Link first, Link second);
  // What the link is in any of these lanes.
  Link gather(Link link, LaneMask lanes);

  // The lanes of the agent whose accesses at `time` the link leads to. The search ends once it has
  // `wanted`. The link must not vary.
  Coverage cover(Link link, uint32_t block, Agent agent, Time time, LaneMask wanted);

 private:
  struct Node {
    Link parents[2];
    LaneMask lanes;   // if any, they replace those for which the node is visited
    Release release;  // with time 0 if it only joins
    uint32_t first_seen, last_seen;
  };

  // Parents are older than their node, so a search that goes by age visits each node once.
  struct Search {
    struct Block {
      Time latest = 0, barrier = 0;
      Clock clock;
    };

    Link root;
    std::priority_queue<std::pair<uint32_t, LaneMask>> frontier;
    std::unordered_map<uint32_t, Block> blocks;
  };

  Link add(const Node& node, bool varies);
  const Node& at(uint32_t number) const { return nodes_[number - 1]; }
  bool has_joined(Link whole, Link part) const;
  static void reach(Search& search, Link link, LaneMask lanes);
  void advance(Search& search);

  std::deque<Node> nodes_;
  std::deque<Clock::Entry> seen_;
  std::unordered_map<uint32_t, std::vector<std::pair<Time, uint32_t>>> releases_;  // by block
  std::vector<Search> searches_;
};

}  // namespace kernelproof::sim
