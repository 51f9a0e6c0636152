#include "sim/machine/scheduler.h"

#include <cfenv>
#include <chrono>
#include <exception>
#include <list>
#include <mutex>
#include <thread>
#include <utility>

#include "sim/machine/text.h"

namespace kernelproof::sim {
namespace {

// A launch that is over sooner than this is not worth starting threads for.
constexpr uint64_t kInstructionsBeforeThreads = 30'000;

// In a grid so small, the first signals are followed by a turn of each block that may wait for
// them.
constexpr uint64_t kMostBlocksInStep = 32;
constexpr uint32_t kMostPauses = 256;

// A loop may change memory as it waits, as by taking a lock to look at a queue. So for each so much
// work of a block that polls, one more block starts.
constexpr uint64_t kWorkOfABusyWait = 1 << 15;

// A rehearsal turns the order round within windows of so many blocks, as a device starts them
// roughly in order. Past the first count of instructions it opens no more, and at the second it
// ends.
constexpr uint64_t kWindow = 32, kInstructionsForWindows = 1 << 18, kMostRehearsed = 1 << 23;
// Its first waits last so many time slices longer, so that a loop which can give up does so.
constexpr uint32_t kSlicesOfPatience = 16;
constexpr uint32_t kIdleRoundsOfAStall = 4, kSlicesOfABusyWait = 16;
constexpr uint64_t kWeightOfAWait = 4;  // its fences and polls take longer than most instructions
// The others may be busy while they wait for a late block. So it goes on after the first count of
// their instructions, and sooner each time that this was needed.
constexpr uint64_t kLongestDelay = 1 << 20, kShortestDelay = 1 << 14;

// The program may have changed the rounding mode, or turned subnormals off.
class DefaultFloatEnvironment {
 public:
  DefaultFloatEnvironment() { std::fegetenv(&saved_), std::fesetenv(FE_DFL_ENV); }
  ~DefaultFloatEnvironment() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_;
};

// Polling is endless only if every host thread has polled for long since anything last changed.
// One thread cannot tell: another may hold the awaited block, and be off its core.
class Deadlock {
 public:
  struct Witness {
    uint64_t era = 0, polled = 0;
  };

  // `joining` is the change in the number of threads.
  void note_change(int joining = 0) {
    const std::lock_guard lock(mutex_);
    threads_ += joining;
    convinced_ = 0;
    ++era_;
  }

  bool is_certain(Witness& witness, uint64_t polling, uint64_t limit) {
    const std::lock_guard lock(mutex_);
    if (witness.era != era_) witness = {era_, 0};
    convinced_ += witness.polled <= limit && witness.polled + polling > limit;
    witness.polled += polling;
    return convinced_ == threads_;
  }

 private:
  std::mutex mutex_;
  uint64_t era_ = 0;
  int threads_ = 0, convinced_ = 0;
};

uint64_t most_resident(const Launch& launch) {
  const LaunchShape& shape = launch.shape;
  return uint64_t{launch.model.multiprocessors} *
         std::max(launch.model.resident_blocks(shape.block.volume(), shape.shared_bytes), 1u) /
         shape.cluster.volume();
}

struct Slot {
  BlockContext context;
  std::unique_ptr<BlockRunner> runner;
  uint64_t executed = 0;
};

struct Grid {
  Launch& launch;
  const RunnerFactory& make_runner;
  const SchedulerLimits limits;
  const uint64_t blocks = launch.shape.clusters().volume();
  const uint64_t max_resident = most_resident(launch);
  std::atomic<uint64_t> next_block{0};
  std::atomic<uint64_t> resident{0};
  std::atomic<uint32_t> productive_workers{0};
  Deadlock deadlock{};

  // The block that waits for the others is mostly the first or the last. If both start before the
  // rest, a wait that ends too soon does so here.
  uint64_t block_at(uint64_t turn) const {
    if (!turn || blocks > max_resident || !launch.habits.signals_between_blocks()) return turn;
    return turn == 1 ? blocks - 1 : turn - 1;
  }

  // The first of `idle`, which it fills if that is empty.
  Slot& spare_slot(std::list<Slot>& idle, Counters& counters, Shapes& shapes) const {
    if (idle.empty()) {
      std::list<Slot> fresh;
      Slot& slot = fresh.emplace_back(Slot{{launch, counters, shapes}, nullptr});
      slot.runner = make_runner(slot.context);
      idle.splice(idle.end(), fresh);
    }
    return idle.front();
  }
};

// One host thread. It holds one block at a time, unless every block in flight is waiting for
// one that has not started: then it admits more, as many as the device would hold.
class Worker {
 public:
  explicit Worker(Grid& grid)
      : counters(grid.launch.listing.sites.size()), grid_(grid), shapes_(counters.sites.size()) {}

  // Returns whether it stopped at `budget` with work left.
  bool run(uint64_t budget) noexcept {
    const DefaultFloatEnvironment environment;
    bool more = false;
    grid_.deadlock.note_change(+1);
    try {
      set_productive(true);
      while (!grid_.launch.stopped() && (!active_.empty() || admit())) {
        if ((more = executed_ >= budget)) break;
        run_round();
      }
    } catch (...) {
      failure = std::current_exception();
      grid_.launch.stop(Status::LaunchFailure);
    }
    set_productive(false);
    grid_.deadlock.note_change(-1);
    return more;
  }

  void flush_counters() {
    for (Slot& slot : active_) slot.runner->flush_counters();
    for (Slot& slot : idle_) slot.runner->flush_counters();
  }

  Counters counters;
  std::exception_ptr failure;

 private:
  bool admit() {
    if (grid_.next_block.load(std::memory_order_relaxed) >= grid_.blocks) return false;
    Slot& slot = grid_.spare_slot(idle_, counters, shapes_);
    if (++grid_.resident > grid_.max_resident ||
        (slot.context.index = grid_.next_block++) >= grid_.blocks) {
      --grid_.resident;
      return false;
    }
    slot.context.index = grid_.block_at(slot.context.index);
    slot.executed = 0, slot.context.paused = false;
    slot.runner->begin();
    active_.splice(active_.end(), idle_, idle_.begin());
    return true;
  }

  void run_round() {
    bool productive = false;
    uint64_t polling = 0;
    for (auto next = active_.begin(); next != active_.end() && !grid_.launch.stopped();) {
      const auto slot = next++;
      const bool signals = slot->context.paused;
      slot->context.begin_slice();
      const BlockRunner::Slice slice = slot->runner->run_slice();
      // Counting accesses too makes the limit take about as long to reach in any loop.
      const uint64_t work = slice.instructions + slot->context.accesses;
      executed_ += slice.instructions;
      if (slice.finished) {
        --grid_.resident;
        idle_.splice(idle_.begin(), active_, slot);
        productive = true;
      } else if (slot->context.polled && !slot->context.progressed) {
        polling += work;
      } else {
        productive = true;
        if ((slot->executed += work) > grid_.limits.instructions_per_block) {
          give_up(*slot, "the block is still running");
        } else if (slot->context.polled_afar && slot->executed % kWorkOfABusyWait < work) {
          suspect_a_wait();
        }
      }
      if ((signals || slot->context.paused) && let_others_go_first(slot, slice.finished)) {
        productive = true;
        break;
      }
    }
    set_productive(productive);
    has_progressed_ |= productive;
    if (!productive) wait_for_others(polling);
  }

  void suspect_a_wait() {
    const Launch& launch = grid_.launch;
    if (launch.habits.waits && !admit() && launch.give_way) launch.give_way(Lull::Busy);
  }

  // Returns whether the round must start again.
  bool let_others_go_first(std::list<Slot>::iterator slot, bool has_finished) {
    const Launch& launch = grid_.launch;
    if (!launch.habits.signals_between_blocks() || ++pauses_ > kMostPauses) return false;
    if (launch.give_way) launch.give_way(Lull::BeforeSignal);
    if (grid_.blocks > kMostBlocksInStep || !launch.habits.waits) return false;
    if (!has_finished) active_.splice(active_.end(), active_, slot);
    while (admit()) continue;
    active_.sort([](const Slot& a, const Slot& b) { return a.context.paused < b.context.paused; });
    return true;
  }

  void wait_for_others(uint64_t polling) {
    if (grid_.productive_workers > 0) {
      std::this_thread::sleep_for(std::chrono::microseconds(20));
      return;
    }
    // Doubling keeps the rounds few when a whole grid must be resident.
    bool admitted = false;
    for (size_t more = active_.size(); more && admit(); --more) admitted = true;
    const auto& give_way = grid_.launch.give_way;
    if (!admitted && give_way)
      admitted = give_way(std::exchange(has_progressed_, false) ? Lull::Begins : Lull::GoesOn);
    if (admitted) return grid_.deadlock.note_change();
    if (grid_.deadlock.is_certain(witness_, polling, grid_.limits.instructions_per_block)) {
      give_up(active_.front(), "every resident block is still polling memory",
              ": no block that can start, and no work that has been issued, has ended its wait");
    }
  }

  void give_up(const Slot& slot, const char* state, const char* why = "") {
    const BlockRunner::Position position = slot.runner->position();
    slot.context.report(
        FindingKind::NeverEnds, position.site, position.thread, {},
        text({state, " after ", grid_.limits.instructions_per_block,
              " instructions and accesses (KERNELPROOF_SIM_MAX_INSTRUCTIONS)", why}));
    grid_.launch.stop(Status::LaunchTimeout);
  }

  void set_productive(bool productive) {
    if (productive == productive_) return;
    grid_.deadlock.note_change();
    grid_.productive_workers += productive ? 1 : -1;
    productive_ = productive;
  }

  Grid& grid_;
  Shapes shapes_;
  std::list<Slot> active_, idle_;
  uint64_t executed_ = 0;
  uint32_t pauses_ = 0;
  Deadlock::Witness witness_;
  bool productive_ = false, has_progressed_ = true;
};

class Rehearser {
 public:
  explicit Rehearser(Grid& grid)
      : grid_(grid),
        rehearsal_(*grid.launch.rehearsal),
        window_(std::min(kWindow, grid.max_resident)),
        counters_(grid.launch.listing.sites.size()),
        shapes_(counters_.sites.size()) {}

  Progression run() {
    while (rehearsal_.order == Rehearsal::Mixed && admit()) continue;
    // Impatience has to see several turns of a loop, which may be unrolled.
    const uint32_t most_idle_rounds = kIdleRoundsOfAStall * (rehearsal_.hurries ? 6 : 1);
    uint32_t idle_rounds = 0, patience = kSlicesOfPatience;
    for (Place next = active_.begin();
         !grid_.launch.stopped() && rehearsal_.executed < kMostRehearsed;) {
      if (!straggler_.empty() && executed_ > straggles_until_) {
        delay_ = std::max(delay_ / 4, kShortestDelay), next = recall_straggler();
      }
      if (next == active_.end()) {
        const bool has_admitted = admit();
        if (!has_admitted && !straggler_.empty() && (active_.empty() || idle_rounds)) {
          next = recall_straggler();
          continue;
        }
        if (!has_admitted && (active_.empty() || ++idle_rounds > most_idle_rounds)) {
          if (has_room()) return Progression::CutShort;
          if (active_.empty()) return Progression::Ended;
          if (!give_way(std::exchange(has_progressed_, false) ? Lull::Begins : Lull::GoesOn)) {
            return Progression::Stalled;
          }
          idle_rounds = most_idle_rounds - 1;
        }
        // Another block is the last in each round, and none has two turns in a row.
        if (rehearsal_.order == Rehearsal::Mixed && active_.size() > 2) {
          active_.splice(active_.end(), active_, std::next(active_.begin()));
        }
        next = has_admitted ? std::prev(active_.end()) : active_.begin();
      }
      BlockContext& block = next->context;
      block.begin_slice();
      const BlockRunner::Slice slice = next->runner->run_slice();
      executed_ += slice.instructions, rehearsal_.executed += slice.instructions;
      rehearsal_.work += slice.instructions + block.accesses / 4;
      if (!slice.finished && !block.paused && block.polled_afar && !block.progressed &&
          !block.resting) {
        rehearsal_.work += kWeightOfAWait * slice.instructions;
        patience && !rehearsal_.delay ? void(--patience) : void(++next);
      } else {
        idle_rounds = 0, has_progressed_ = true, rehearsal_.has_paused |= block.paused;
        const bool takes_turns =
            rehearsal_.order == Rehearsal::Mixed && (block.paused || block.changed);
        if ((rehearsal_.late_block_has_paused || takes_turns) && grid_.launch.give_way) {
          rehearsal_.late_block_has_paused = false;
          if (!give_way(Lull::BeforeSignal)) break;
        }
        next = after_progress(next, slice.finished);
      }
    }
    return Progression::CutShort;
  }

 private:
  using Place = std::list<Slot>::iterator;

  bool has_room() const { return turn_ < grid_.blocks && active_.size() < grid_.max_resident; }

  // To the other tasks of the rehearsal, if it has any. Returns whether this one may go on.
  bool give_way(Lull lull) { return grid_.launch.give_way && grid_.launch.give_way(lull); }

  bool admit() {
    const uint64_t first = turn_ / window_ * window_;
    const bool is_enough = rehearsal_.order == Rehearsal::Mixed || rehearsal_.has_straggler() ||
                           (executed_ > kInstructionsForWindows && active_.size() < window_);
    if (!has_room() || (turn_ && turn_ == first && is_enough)) return false;
    const uint64_t mirrored = std::min(first + window_, grid_.blocks) - 1 - (turn_ - first);
    Slot& slot = grid_.spare_slot(idle_, counters_, shapes_);
    slot.context.index =
        grid_.block_at(rehearsal_.order == Rehearsal::Backwards ? mirrored : turn_);
    slot.runner->begin();
    active_.splice(active_.end(), idle_, idle_.begin());
    rehearsal_.work += Rehearsal::kWorkOfABlock;
    return ++turn_, true;
  }

  Place recall_straggler() {
    active_.splice(active_.begin(), straggler_);
    return active_.begin();
  }

  // The block that goes on.
  Place after_progress(Place own, bool has_finished) {
    const BlockContext& block = own->context;
    const bool is_late = std::exchange(rehearsal_.late_block_has_paused, false);
    if (has_finished) {
      idle_.splice(idle_.begin(), active_, own++);
    } else if (is_late) {
      straggles_until_ = executed_ + delay_;
      active_.splice(active_.begin(), straggler_);  // a second delay ends the first
      straggler_.splice(straggler_.end(), active_, own++);
    } else if (!block.paused) {
      return block.polled_afar && ++busy_slices_ % kSlicesOfABusyWait == 0 ? std::next(own) : own;
    } else if (rehearsal_.order == Rehearsal::Mixed) {
      ++own;
    } else if (rehearsal_.has_straggler() &&
               ++pauses_ == (rehearsal_.order == Rehearsal::LateAtFirst ? 1 : 2)) {
      straggles_until_ = executed_ + kInstructionsForWindows;
      straggler_.splice(straggler_.end(), active_, own++);
    }
    if (rehearsal_.order == Rehearsal::Mixed) return own;
    // With more blocks than that, to look at them all each time would take too long.
    return active_.size() <= window_ ? active_.begin() : own;
  }

  Grid& grid_;
  Rehearsal& rehearsal_;
  const uint64_t window_;
  Counters counters_;
  Shapes shapes_;
  std::list<Slot> active_, idle_, straggler_;
  uint64_t straggles_until_ = 0;  // as the others may be busy while they wait for it
  uint64_t delay_ = kLongestDelay;
  bool has_progressed_ = true;
  uint64_t turn_ = 0, executed_ = 0, busy_slices_ = 0, pauses_ = 0;
};

}  // namespace

Progression rehearse_blocks(Launch& launch, const RunnerFactory& make_runner) {
  const DefaultFloatEnvironment environment;
  Grid grid{launch, make_runner};
  return Rehearser(grid).run();
}

Counters run_blocks(Launch& launch, const RunnerFactory& make_runner, SchedulerLimits limits) {
  // Which block follows which, or draws which ticket, then depends on the program alone.
  if (launch.habits.signals_between_blocks() || launch.habits.reads_global_flags)
    limits.host_threads = 1;
  Grid grid{launch, make_runner, limits};

  // Threads live for one launch only, which leaves the program free to fork.
  std::list<Worker> workers;
  Worker& first = workers.emplace_back(grid);
  if (first.run(kInstructionsBeforeThreads)) {
    const uint64_t waiting = grid.blocks - std::min<uint64_t>(grid.next_block, grid.blocks);
    const uint64_t helpers = std::min<uint64_t>(limits.host_threads - 1, waiting);
    launch.is_threaded = helpers > 0;
    std::vector<std::thread> threads;
    try {
      while (threads.size() < helpers) {
        threads.emplace_back(&Worker::run, &workers.emplace_back(grid), UINT64_MAX);
      }
    } catch (const std::system_error&) {
      // The host allows no more threads; those that started share the work.
    }
    first.run(UINT64_MAX);
    for (std::thread& thread : threads) thread.join();
  }

  for (Worker& worker : workers) {
    if (worker.failure) std::rethrow_exception(worker.failure);
    worker.flush_counters();
    if (&worker != &first) first.counters.add(worker.counters);
  }
  return std::move(first.counters);
}

}  // namespace kernelproof::sim
