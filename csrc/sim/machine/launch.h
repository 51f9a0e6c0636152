// One running launch, and one block's view of it.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <tuple>

#include "sim/machine/address_space.h"
#include "sim/machine/counters.h"
#include "sim/machine/finding.h"
#include "sim/machine/races/rehearsal.h"
#include "sim/machine/races/signals.h"
#include "sim/machine/races/touch_store.h"
#include "sim/machine/status.h"

namespace kernelproof::sim {

// Why a launch lets other tasks run.
enum class Lull {
  Begins,        // all its blocks poll
  GoesOn,        // and have done nothing else since the last time
  Busy,          // one has polled for long, but does other things too
  BeforeSignal,  // see Ordering::pauses_before_signal
};

struct Execution {
  int device;
  const DeviceModel& model;
  std::shared_ptr<const Listing> listing;
  LaunchShape shape;
  const std::vector<uint8_t>& arguments;
};

class Launch {
 public:
  Launch(uint32_t id, int device, const DeviceModel& model, const AddressSpace& memory,
         const Listing& listing, LaunchShape shape, TouchStore& touches);

  // A race that is `unless_retried` is withdrawn if that read turns out to be a first guess.
  void report(FindingKind kind, uint32_t site, uint64_t block, uint32_t thread,
              std::optional<uint64_t> address, std::string detail,
              std::optional<uint32_t> unless_retried = {});
  // If a report would only add to a finding's count, does that and returns true.
  bool count_again(FindingKind kind, uint32_t site, uint64_t block,
                   std::optional<uint32_t> unless_retried);
  bool has_found(FindingKind kind);
  std::vector<Finding> findings() const;

  // A plain read that its thread follows with an atomic that checks it counts as a strong one.
  void note_retried(uint32_t site) { retried_[site].store(true, std::memory_order_relaxed); }
  bool is_retried(uint32_t site) const { return retried_[site].load(std::memory_order_relaxed); }
  Traits traits_of_read(const Access& access) const {
    return access.traits | (is_retried(access.site) ? kStrong : kPlain);
  }

  // Lets its flags order it with other tasks.
  void join(Board& shared, Company& with);
  uint64_t first_block() const { return uint64_t{id} << 32; }
  bool heeds_flags(uint32_t site) const {
    return listing.sites[site].heeds_flags || shape.cluster.volume() > 1;  // its barriers are flags
  }

  bool rehearses(Rehearsal::Order order) const { return rehearsal && rehearsal->order == order; }
  bool hurries() const { return rehearsal && rehearsal->hurries; }
  // The order in which a block's warps, or an atomic's lanes, have their turns.
  LanesInTurn in_turn(LaneMask all) const { return {all, rehearses(Rehearsal::Backwards)}; }

  // Ends the launch early. The first status given is the one that the runtime returns.
  void stop(Status status);
  Status status() const { return status_.load(std::memory_order_relaxed); }
  bool stopped() const { return status() != Status::Success; }

  const uint32_t id;  // never 0
  const int device;
  const DeviceModel& model;
  const AddressSpace& memory;
  const Listing& listing;
  const LaunchShape shape;
  Habits habits;  // those of its code, and of its clusters
  // Where to note what blocks touch before they wait for the grid before theirs, if they must.
  Footprint* early_footprint = nullptr;
  std::atomic<bool> awaits_before_its_dependents{false};  // some block does, so they start later

  std::atomic<uint64_t> written_zones{0};
  bool is_threaded = false;  // until it is, no access needs a locked instruction
  TouchStore& touches;
  Board* board = &own_board_;
  Company* company = nullptr;
  Rehearsal* rehearsal = nullptr;  // null in the real run
  uint32_t rehearsed_as = 0;       // as an Actor names it
  // Lets other tasks run, and says whether it has started one.
  std::function<bool(Lull)> give_way;

 private:
  struct Earliest {
    uint64_t block;
    uint32_t site;
    Finding finding;
  };
  using Key = std::tuple<FindingKind, uint32_t, uint32_t, std::optional<uint32_t>>;

  Key key_of(FindingKind kind, uint32_t site, std::optional<uint32_t> unless_retried) const;

  Board own_board_;
  std::vector<std::atomic<bool>> retried_;  // by site
  std::atomic<Status> status_{Status::Success};
  std::mutex mutex_;
  std::map<Key, Earliest> findings_;
};

struct BlockContext {
  Launch& launch;
  Counters& counters;  // this and the next are of the host thread that runs the block
  Shapes& shapes;
  uint64_t index = 0;
  bool has_awaited_grid = false, has_launched_dependents = false;

  bool polled = false;       // in this time slice, it read memory that others may change
  bool polled_afar = false;  // and that was global memory
  bool progressed = false;   // in this time slice, it did work that a waiting loop would not
  bool paused = false;       // this time slice has ended before a signal
  uint64_t accesses = 0;     // in this time slice, one for each lane
  uint32_t turns = 0;
  // In a rehearsal, the warps that a delay holds until the block's others wait or have long been
  // busy.
  LaneMask resting = 0;
  uint32_t slices_of_rest = 0;
  bool changed = false;  // in this time slice, it set a flag

  LanesInTurn warps_in_turn(size_t count) const {
    return launch.in_turn(low_bits(count) & ~resting);
  }
  // What the clocks show beyond the block's instructions.
  uint64_t skipped_ticks() const {
    return launch.rehearsal ? launch.rehearsal->skipped_polls * Rehearsal::kTicksOfAPoll : 0;
  }

  // If all turns were equally long, a loop might hold its lock at the end of each.
  int64_t turn_length(int64_t least) {
    return launch.habits.waits ? least + ++turns * 0x9E3779B1u / 0x10000 % (least / 2) : least;
  }
  void begin_slice() {
    constexpr uint32_t kLongestRest = 32;
    const bool waits = polled && !progressed && !paused && !changed;
    if (resting && (waits || (!paused && ++slices_of_rest % kLongestRest == 0))) resting = 0;
    polled = polled_afar = progressed = paused = changed = false, accesses = 0;
  }
  // In a rehearsal, those who are ahead in the order go on first after each pause.
  bool must_end_slice() const {
    return paused && launch.rehearsal && !launch.rehearses(Rehearsal::Mixed);
  }

  void report(FindingKind kind, uint32_t site, uint32_t thread, std::optional<uint64_t> address,
              std::string detail) const {
    launch.report(kind, site, index, thread, address, std::move(detail));
  }
};

}  // namespace kernelproof::sim
