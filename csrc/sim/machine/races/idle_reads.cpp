#include "sim/machine/races/idle_reads.h"

namespace kernelproof::sim {

bool IdleReads::puts_off(const Access& access, Conflict conflict, const Touch& later) {
  const Touch& read = later.traits & kWrites ? conflict.earlier : later;
  if (read.list() != Touch::kReadList || !stores_of(read.site)) return false;
  const uint32_t size = block_.launch.model.warp_size, warp = ordering_.warp_of(read.thread);
  LaneMask readers = read.threads_on(conflict.bytes) << read.thread % size;
  if (&read != &later && warp == ordering_.warp_of(later.thread)) {
    readers &= ~lane_bit(later.thread % size);
  }
  auto found = waiting_.find({read.site, warp});
  if (found == waiting_.end()) {
    const Race race = describe_race(ordering_, FindingKind::GlobalRace, access, conflict, later);
    found = waiting_.insert({{read.site, warp}, {race, 0}}).first;
  }
  found->second.readers |= readers;
  return true;
}

void IdleReads::end_block() {
  for (const auto& [key, waiting] : waiting_) {
    const auto [site, warp] = key;
    const uint64_t stores = stores_of(site);
    LaneMask storers = 0;
    for (int store : EachLane(storers_.empty() ? 0 : stores & low_bits(Site::kStoreBits))) {
      storers |= storers_[store * kMaxBlockWarps + warp];
    }
    if (stores & Site::kThroughOtherLanes ? storers : storers & waiting.readers) {
      report_race(block_, waiting.race);
    }
  }
  waiting_.clear(), storers_.clear();
}

}  // namespace kernelproof::sim
