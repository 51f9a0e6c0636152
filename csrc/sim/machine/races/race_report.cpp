#include "sim/machine/races/race_report.h"

#include "sim/machine/text.h"

namespace kernelproof::sim {
namespace {

const char* noun_for(const Touch& touch) {
  return touch.traits & kUpdates ? "atomic" : touch.traits & kWrites ? "write" : "read";
}

std::string named(const char* what, Dim3 at) {
  return text({what, " (", at.x, ", ", at.y, ", ", at.z, ")"});
}

}  // namespace

std::string thread_name(const Launch& launch, uint32_t thread) {
  return named("thread", launch.shape.block.at(thread));
}

Race describe_race(Ordering& ordering, FindingKind kind, const Access& access, Conflict conflict,
                   const Touch& later) {
  const bool is_in_cluster = kind == FindingKind::SharedRace &&
                             !(conflict.earlier.traits & kAsync) &&
                             conflict.earlier.block != later.block;
  return {kind,
          conflict.earlier,
          later,
          conflict.bytes,
          access.size,
          access.address[later.thread - access.first_thread],
          is_in_cluster ? "a barrier of the cluster between them is missing, or an mbarrier's phase"
                        : ordering.what_is_missing(conflict.earlier, conflict.bytes, later)};
}

void report_race(const BlockContext& block, const Race& race) {
  Launch& launch = block.launch;
  const auto& [kind, earlier, later, bytes, size, address, what_is_missing] = race;
  std::optional<uint32_t> read;
  for (const auto& [own, other] : {std::tie(earlier, later), std::tie(later, earlier)}) {
    const bool meets_atomic = own.list() == Touch::kReadList && other.traits & kStrong;
    if (meets_atomic || lies_beside(own.traits, other.traits)) read = own.site;
  }
  if (launch.count_again(kind, later.site, block.index, read)) return;

  std::string who;
  if (!(earlier.traits & kCoarse)) {
    LaneMask threads = earlier.threads_on(bytes);
    const uint32_t own = later.thread - earlier.thread;
    if (own < earlier.threads() && threads != lane_bit(own)) threads &= ~lane_bit(own);
    who = thread_name(launch, earlier.thread + first_lane(threads));
  }
  if (who.empty() || (!(earlier.traits & kAsync) && earlier.block != uint32_t(block.index))) {
    who += (who.empty() ? "" : " of ") + named("block", launch.shape.grid.at(earlier.block));
  }
  launch.report(
      kind, later.site, block.index, later.thread, address,
      text({kind == FindingKind::SharedRace ? "a shared " : "a global ", noun_for(later), " of ",
            size, " bytes is not synchronised with the ", noun_for(earlier), " by ", who, " at ",
            launch.listing.locate(earlier.site), ": ", what_is_missing}),
      read);
}

}  // namespace kernelproof::sim
