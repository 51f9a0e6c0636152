#include "sim/machine/races/copy_sources.h"

#include <utility>

#include "sim/machine/races/race_report.h"
#include "sim/machine/text.h"

namespace kernelproof::sim {
namespace {

constexpr size_t kMostReads = 1024;  // beyond which those that have landed go without a barrier

}  // namespace

CopySources::Read::Read(uint64_t copy, const Placed& placed)
    : copy(copy),
      base(placed.base),
      hull{base + placed.shape.lowest, base + placed.shape.lowest + placed.shape.span},
      in_flight(placed.access.lanes),
      site(placed.access.site),
      first_thread(placed.access.first_thread),
      size(placed.access.size),
      run_count(placed.shape.run_count),
      traits(placed.traits) {
  std::copy_n(placed.shape.run_list, run_count, runs);
}

uint64_t CopySources::open() {
  while (over_ < reads_.size() && !reads_[over_].in_flight &&
         (reads_[over_].landed < ordering_.last_barrier() || reads_.size() - over_ > kMostReads)) {
    ++over_;
  }
  if (2 * over_ > reads_.size())
    reads_.erase(reads_.begin(), reads_.begin() + std::exchange(over_, 0));
  return ++copies_;
}

void CopySources::add(const Placed& read) {
  reads_.emplace_back(copies_, read);
  zones_ |= read.zones;
}

void CopySources::check_closely(const Placed& write) {
  const Access& access = write.access;
  const uint64_t lowest = write.base + write.shape.lowest;
  for (const Read& read : reads_) {
    if (read.hull.end <= lowest || lowest + write.shape.span <= read.hull.begin) continue;
    if (!read.in_flight && read.landed < ordering_.last_barrier()) continue;
    read.for_each_lane([&](int reader, uint64_t address) {
      if (address + read.size <= lowest || lowest + write.shape.span <= address) return;
      for (int writer : EachLane(access.lanes & ~write.silent)) {
        const uint64_t own = access.address[writer];
        if (own < address + read.size && address < own + access.size) {
          check_lanes(read, reader, write, writer);
        }
      }
    });
  }
}

void CopySources::check_lanes(const Read& read, int reader, const Placed& write, int writer) {
  const Access& access = write.access;
  const uint16_t copying = read.first_thread + (read.traits & kBulk ? 0 : reader);
  const uint16_t writing = access.thread_of(writer);
  if (!(read.in_flight >> reader & 1)) {
    const uint32_t block = block_.index;
    const Traits landed = read.copier ? kAsync | kCollective : kPlain;
    const Touch end{{},     1,      read.copier ? read.copier : block, read.landed, read.site,
                    landed, copying};
    const Touch later{{}, 1, block, ordering_.now(), access.site, write.traits, writing};
    if (ordering_.precedes(end, 1, later, false)) return;
  }
  const Launch& launch = block_.launch;
  block_.report(FindingKind::AsyncCopyNotAwaited, access.site, writing, access.address[writer],
                text({"a global write of ", access.size, " bytes can come before ",
                      thread_name(launch, copying), " has waited for its asynchronous copy at ",
                      launch.listing.locate(read.site), ", which reads them"}));
}

}  // namespace kernelproof::sim
