// What threads tell each other through fences and flags. A vector clock over a grid would cost its
// size at each atomic, so this is a graph that grows by a node, and is searched only when two
// accesses conflict.
#pragma once

#include <array>
#include <deque>
#include <functional>
#include <queue>
#include <unordered_map>

#include "sim/machine/allocation.h"
#include "sim/machine/races/touch.h"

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
  Link for_every_lane() const { return for_lane(kEveryLane); }
  Link seen_from(int own) const { return {node, lane == own ? kOwnLane : lane}; }
};

// A node that stands for no access, but can be asked for.
struct Mark {
  uint64_t block = 0;
  Link link;
};

// No fence has the last. With no fence at all, a strong store still tells that its block's loads
// from before a barrier are over. CUB's algorithms count on that to work in place.
enum FenceScope { kBlockScope, kDeviceScope, kSystemScope, kLoadsOnly, kScopes };
constexpr FenceScope kEveryScope[] = {kBlockScope, kDeviceScope, kSystemScope, kLoadsOnly};

// Whether a strong access's own scope is at least so wide.
inline bool reaches(Traits traits, FenceScope scope) {
  if (scope == kBlockScope) return true;
  return !(traits & kBlockScoped) && !(scope == kSystemScope && traits & kDeviceScoped);
}

constexpr const char* kMissingAcquire =
    "the fence after the flag is read, or its acquire, is missing or too narrow";

// What a thread has heard through flags.
struct Hearsay {
  Link acquired;
  Link observed[kScopes];  // strong reads have told it this, and a fence acquires it

  // Those that count between two such accesses. A load that passes the first-level cache by needs
  // no fence after the flag.
  std::array<Link, kScopes + 1> links_between(Traits earlier, Traits later) const {
    std::array<Link, kScopes + 1> links{acquired};
    if (later & (kStrong | kUncached)) std::copy_n(observed, kLoadsOnly, &links[1]);
    if (!(earlier & kWrites)) links.back() = observed[kLoadsOnly];
    return links;
  }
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
    uint64_t block;  // among those of all launches
    Agent warp;
    Time time, barrier;  // all of the block's accesses before `barrier` are complete
  };
  struct Coverage {
    LaneMask lanes = 0;
    bool has_later_release = false;  // of that block, whatever it covers
  };

  void clear();
  size_t size() const { return nodes_.size(); }

  Link release(Release release, const Clock& seen, Link acquired);
  Link join(Link first, Link second);
  Hearsay join(Hearsay first, const Hearsay& second);
  Mark mark(Link with);
  // What the link is in any of these lanes.
  Link gather(Link link, LaneMask lanes);

  // The lanes of the agent whose accesses at `time` the link leads to. The search ends once it has
  // `wanted`. The link must not vary.
  Coverage cover(Link link, uint64_t block, Agent agent, Time time, LaneMask wanted);
  bool leads_to(Link link, Mark mark) {
    return mark.link.node && cover(link, mark.block, 0, 1, 0).has_later_release;
  }

  uint64_t steps = 0;  // of its searches, and of the checks between tasks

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
    std::unordered_map<uint64_t, Block> blocks;
  };

  Link add(const Node& node, bool varies);
  const Node& at(uint32_t number) const { return nodes_[number - 1]; }
  bool has_joined(Link whole, Link part) const;
  static void reach(Search& search, Link link, LaneMask lanes);
  void advance(Search& search);

  std::deque<Node> nodes_;
  std::deque<Clock::Entry> seen_;
  std::unordered_map<uint64_t, std::vector<std::pair<Time, uint32_t>>> releases_;  // by block
  std::vector<Search> searches_;
};

// All that some launches signal: one alone, or those that streams leave unordered.
struct Board {
  Signals signals;
  std::map<std::pair<FenceScope, int>, Flags> flags;  // by scope, and device if that is the scope
};

// A launch's dealings with other tasks through flags.
struct Company {
  Hearsay start;      // what each of its threads starts with
  Hearsay heard;      // what any of them has read, which the launch's end acquires
  Link told_to_host;  // by any flag in the host's memory
  std::function<Link(uint64_t address, FenceScope)> told_by_writers;
};

}  // namespace kernelproof::sim
