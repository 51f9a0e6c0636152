#include "sim/machine/races/signals.h"

namespace kernelproof::sim {
namespace {

constexpr size_t kKeptSearches = 61;

}  // namespace

void Signals::clear() {
  if (!nodes_.empty()) *this = {};
}

Link Signals::add(const Node& node, bool varies) {
  nodes_.push_back(node);
  return {uint32_t(nodes_.size()), varies ? Link::kOwnLane : Link::kEveryLane};
}

Link Signals::release(Release release, const Clock& seen, Link acquired) {
  const uint32_t first = seen_.size();
  seen_.insert(seen_.end(), seen.entries.begin(), seen.entries.end());
  const Link link = add({{acquired}, 0, release, first, uint32_t(seen_.size())}, true);
  releases_[release.block].emplace_back(release.time, link.node);
  return link;
}

// Looks only a little way, which is enough for a loop that polls a few flags.
bool Signals::has_joined(Link whole, Link part) const {
  for (int depth = 0; depth < 4 && whole.node; ++depth) {
    if (whole == part) return true;
    const Node& node = at(whole.node);
    if (node.lanes || whole.lane >= 0) return false;
    if (node.parents[1] == part) return true;
    whole = node.parents[0];
  }
  return false;
}

Link Signals::join(Link first, Link second) {
  if (!second.node || has_joined(first, second)) return first;
  if (!first.node || has_joined(second, first)) return second;
  const bool varies = first.varies() || second.varies();
  const Node& last = nodes_.back();
  if (last.parents[0] == first && last.parents[1] == second) {
    return {uint32_t(nodes_.size()), varies ? Link::kOwnLane : Link::kEveryLane};
  }
  return add({{first, second}}, varies);
}

Hearsay Signals::join(Hearsay first, const Hearsay& second) {
  first.acquired = join(first.acquired, second.acquired);
  for (const FenceScope scope : kEveryScope) {
    first.observed[scope] = join(first.observed[scope], second.observed[scope]);
  }
  return first;
}

Mark Signals::mark(Link with) {
  const uint64_t block = uint64_t{1} << 62 | nodes_.size();
  return {block, release({block, 0, 1, 0}, {}, with).for_every_lane()};
}

Link Signals::gather(Link link, LaneMask lanes) {
  if (!link.varies()) return link;
  if (lanes == ~LaneMask{0}) return {link.node, Link::kEveryLane};
  return lanes & (lanes - 1) ? add({{link}, lanes}, false) : link.for_lane(first_lane(lanes));
}

void Signals::reach(Search& search, Link link, LaneMask lanes) {
  if (!link.node) return;
  search.frontier.emplace(link.node, link.varies()    ? lanes
                                     : link.lane >= 0 ? lane_bit(link.lane)
                                                      : ~LaneMask{0});
}

void Signals::advance(Search& search) {
  const uint32_t number = search.frontier.top().first;
  LaneMask lanes = 0;
  for (; !search.frontier.empty() && search.frontier.top().first == number; search.frontier.pop()) {
    lanes |= search.frontier.top().second;
  }
  const Node& node = at(number);
  ++steps;
  if (node.lanes) lanes = node.lanes;
  for (const Link parent : node.parents) reach(search, parent, lanes);
  if (!node.release.time) return;

  Search::Block& block = search.blocks[node.release.block];
  block.latest = std::max(block.latest, node.release.time);
  block.barrier = std::max(block.barrier, node.release.barrier);
  if (node.release.time < block.barrier) return;
  block.clock.add({node.release.warp, node.release.time, lanes});
  for (uint32_t at = node.first_seen; at < node.last_seen; ++at) block.clock.add(seen_[at]);
}

Signals::Coverage Signals::cover(Link link, uint64_t block, Agent agent, Time time,
                                 LaneMask wanted) {
  const auto own = releases_.find(block);
  if (!link.node || own == releases_.end() || own->second.back().first < time) return {};
  const uint32_t oldest =
      std::lower_bound(own->second.begin(), own->second.end(), std::pair(time, 0u))->second;

  searches_.resize(kKeptSearches);
  Search& search = searches_[(link.node * 64 + link.lane) % kKeptSearches];
  if (search.root != link) search = {link}, reach(search, link, 0);
  const Search::Block& known = search.blocks[block];
  const auto coverage = [&] {
    return Coverage{time < known.barrier ? ~LaneMask{0} : known.clock.lanes_past(agent, time),
                    time <= known.latest};
  };
  const auto is_enough = [&](Coverage so_far) {
    return so_far.has_later_release && !(wanted & ~so_far.lanes);
  };
  while (!is_enough(coverage()) && !search.frontier.empty() &&
         search.frontier.top().first >= oldest) {
    advance(search);
  }
  return coverage();
}

}  // namespace kernelproof::sim
