#include "sim/machine/launch.h"

#include <algorithm>

namespace kernelproof::sim {

void Launch::report(FindingKind kind, uint32_t site, uint64_t block, uint32_t thread,
                    std::optional<uint64_t> address, std::string detail) {
  // One mistake is one finding, however often its line runs or was unrolled.
  const Site& where = listing.sites[site];
  const auto key = where.source.line ? std::tuple(kind, where.source.line, where.caller.line)
                                     : std::tuple(kind, 0u, site);
  const std::lock_guard lock(mutex_);
  const auto [entry, is_new] = findings_.try_emplace(key);
  Earliest& earliest = entry->second;
  const uint64_t count = is_new ? 1 : earliest.finding.count + 1;

  // Keeping the lowest block makes the report independent of how host threads interleave.
  if (is_new || block < earliest.block) {
    earliest = {block, site,
                Finding{kind, std::move(detail), listing.name, shape.grid.at(block),
                        shape.block.at(thread), address, where.instruction,
                        listing.describe(where.source), listing.describe(where.caller)}};
  }
  earliest.finding.count = count;
}

std::vector<Finding> Launch::findings() const {
  std::multimap<uint32_t, const Finding*> by_site;
  for (const auto& entry : findings_) by_site.emplace(entry.second.site, &entry.second.finding);
  std::vector<Finding> ordered;
  for (const auto& entry : by_site) ordered.push_back(*entry.second);
  return ordered;
}

void Launch::stop(Status status) {
  Status running = Status::Success;
  status_.compare_exchange_strong(running, status);
}

}  // namespace kernelproof::sim
