#include "sim/machine/launch.h"

#include <algorithm>
#include <utility>

namespace kernelproof::sim {

Launch::Launch(uint32_t id, int device, const DeviceModel& model, const AddressSpace& memory,
               const Listing& listing, LaunchShape shape, TouchStore& touches)
    : id(id),
      device(device),
      model(model),
      memory(memory),
      listing(listing),
      shape(shape),
      habits(listing.habits),
      touches(touches),
      retried_(listing.sites.size()) {
  touches.clear();
  if (shape.cluster.volume() > 1) habits.observes = habits.has_device_fence = true;
}

void Launch::join(Board& shared, Company& with) {
  board = &shared, company = &with;
  habits.observes = habits.has_device_fence = true;
}

// One mistake is one finding, however often its line runs or was unrolled.
Launch::Key Launch::key_of(FindingKind kind, uint32_t site,
                           std::optional<uint32_t> unless_retried) const {
  const Site& where = listing.sites[site];
  return {kind, where.source.line, where.source.line ? where.caller.line : site, unless_retried};
}

bool Launch::count_again(FindingKind kind, uint32_t site, uint64_t block,
                         std::optional<uint32_t> unless_retried) {
  const std::lock_guard lock(mutex_);
  const auto found = findings_.find(key_of(kind, site, unless_retried));
  return found != findings_.end() && found->second.block <= block && ++found->second.finding.count;
}

void Launch::report(FindingKind kind, uint32_t site, uint64_t block, uint32_t thread,
                    std::optional<uint64_t> address, std::string detail,
                    std::optional<uint32_t> unless_retried) {
  const Site& where = listing.sites[site];
  const std::lock_guard lock(mutex_);
  const auto [entry, is_new] = findings_.try_emplace(key_of(kind, site, unless_retried));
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

bool Launch::has_found(FindingKind kind) {
  const std::lock_guard lock(mutex_);
  const auto first = findings_.lower_bound({kind, 0, 0, {}});
  return first != findings_.end() && std::get<FindingKind>(first->first) == kind;
}

std::vector<Finding> Launch::findings() const {
  std::multimap<uint32_t, const Finding*> by_site;
  std::optional<Key> last;
  for (const auto& [key, earliest] : findings_) {
    const auto [kind, line, caller, read] = key;
    if (read && is_retried(*read)) continue;
    const Key own{kind, line, caller, {}};
    if (std::exchange(last, own) != own) by_site.emplace(earliest.site, &earliest.finding);
  }
  std::vector<Finding> ordered;
  for (const auto& entry : by_site) ordered.push_back(*entry.second);
  return ordered;
}

void Launch::stop(Status status) {
  Status running = Status::Success;
  status_.compare_exchange_strong(running, status);
}

}  // namespace kernelproof::sim
