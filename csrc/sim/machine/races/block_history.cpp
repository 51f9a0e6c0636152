#include "sim/machine/races/block_history.h"

#include <set>
#include <utility>

#include "sim/machine/races/race_report.h"

namespace kernelproof::sim {
namespace {

// What a block without barriers may gather before its repetitions are dropped.
constexpr size_t kSpareLogBytes = 1 << 20, kSpareTouches = 1 << 15;
constexpr size_t kStepsOfACompaction = 32;  // for each touch
constexpr size_t kFirstSlots = 128;

constexpr uint32_t kMixedOwners = ~0u;

// The thread that would have the sector's first byte, and how many bytes each has.
inline uint32_t owners_of(Part part, uint32_t first_thread, uint32_t size) {
  const uint32_t thread = first_thread + part.lane;
  if (part.count == 1) return (thread + kSectorBytes) << 8;
  if (!part.spread) return kMixedOwners;
  return (thread + kSectorBytes - (first_lane(part.bytes) >> first_lane(size))) << 8 | size;
}

}  // namespace

void BlockHistory::forget() {
  barrier_ = ordering_.last_barrier();
  std::fill_n(&zones_[0][0], 4, 0);
  unmarked_.entries.clear(), marked_.entries.clear(), runs_.clear();
  unmarked_.zones = 0, runs_number_ = block_.shapes.new_log();
  touches_.resize(1);
  kept_at_compaction_ = steps_ = 0;
  if (!pages_.empty()) slots_.assign(kFirstSlots, 0);
  pages_.clear(), page_number_ = UINT64_MAX;
}

uint32_t& BlockHistory::slot_of(uint64_t number) {
  for (size_t at = number * 0x9E3779B97F4A7C15 >> 32;; ++at) {
    uint32_t& slot = slots_[at & (slots_.size() - 1)];
    if (!slot || pages_[slot - 1].number == number) return slot;
  }
}

void BlockHistory::turn_to(uint64_t number) {
  if (2 * pages_.size() >= slots_.size()) {
    slots_.assign(std::max(2 * slots_.size(), kFirstSlots), 0);
    for (uint32_t index = 0; index < pages_.size(); ++index) {
      slot_of(pages_[index].number) = index + 1;
    }
  }
  uint32_t& slot = slot_of(number);
  if (!slot) pages_.push_back({number}), slot = pages_.size();
  page_ = &pages_[slot - 1], page_number_ = number;
}

inline void BlockHistory::describe(const Placed& placed, uint32_t block, Entry& entry) const {
  const Access& access = placed.access;
  entry.base = placed.base, entry.zones = placed.zones, entry.silent = placed.silent;
  entry.block = block, entry.site = access.site, entry.time = ordering_.now();
  entry.traits = placed.traits, entry.first_thread = access.first_thread, entry.size = access.size;
}

// A log that outgrows the memory that it is about has repetitions, which filing lets compact drop.
inline bool BlockHistory::is_log_long() const {
  const size_t entries = unmarked_.entries.size() + marked_.entries.size();
  return entries * sizeof(Entry) + runs_.size() * sizeof(Run) >
         kSpareLogBytes + pages_.size() * kPageSectors * kSectorBytes * 5 / 2;
}

void BlockHistory::log(Log& log, const Placed& placed, uint32_t block) {
  Shape& shape = placed.shape;
  if (shape.log != runs_number_) {
    shape.log = runs_number_, shape.place_in_log = runs_.size();
    runs_.insert(runs_.end(), shape.runs().begin(), shape.runs().end());
  }
  Entry& entry = log.entries.emplace_back();
  describe(placed, block, entry);
  entry.first_run = shape.place_in_log, entry.last_run = shape.place_in_log + shape.run_count;
  log.zones |= placed.zones;
  if (is_log_long()) {
    mark_logged(~uint64_t{0});
    if (is_log_long()) file_marked();
  }
}

template <bool leaves_marks>
bool BlockHistory::mark(const Entry& entry, Runs runs) {
  const uint32_t writes = entry.traits & kWrites ? kWholeSector : 0;
  const uint32_t first_thread = entry.first_thread, size = entry.size;
  const bool is_apart = is_plain_write(entry.traits), is_copier = entry.traits & (kAsync | kBulk);
  const uint64_t base = entry.base;
  uint32_t clashes = 0;
  for (const Run& run : runs) {
    if (is_apart && !run.spread && run.count > 1) clashes = 1;
    for_each_part(run, base, size, 0, false, [&](Part part) KP_INLINE {
      Cell& place = cell_of(part.sector);
      const Cell cell = place;
      uint32_t owners = is_copier ? kMixedOwners : owners_of(part, first_thread, size);
      if (cell.touched && cell.owners != owners) owners = kMixedOwners;
      if (owners == kMixedOwners) clashes |= part.bytes & (writes ? cell.touched : cell.written);
      if (!leaves_marks) return;
      place.touched = cell.touched | part.bytes, place.owners = owners;
      place.written = cell.written | (part.bytes & writes);
    });
  }
  return !clashes;
}

void BlockHistory::mark_logged(uint64_t zones) {
  if (!(unmarked_.zones & zones)) return;
  size_t left = 0;
  unmarked_.zones = 0;
  for (const Entry& entry : unmarked_.entries) {
    if (entry.zones & zones) {
      mark<true>(entry, runs_of(entry));
      marked_.entries.push_back(entry);
    } else {
      unmarked_.zones |= entry.zones, unmarked_.entries[left++] = entry;
    }
  }
  unmarked_.entries.resize(left);
}

void BlockHistory::mark_and_add(const Placed& placed) {
  mark_logged(placed.zones);
  Entry entry;
  describe(placed, block_.index, entry);
  // note_retry has to see a thread's own read.
  const bool is_clear = mark<true>(entry, placed.shape.runs()) && !(placed.traits & kRetries);
  is_clear ? log(marked_, placed, block_.index) : file(placed, true);
}

void BlockHistory::file_marked() {
  for (const Entry& entry : marked_.entries) {
    const Touch whole = entry.whole();
    for (const Run& run : runs_of(entry)) {
      for_each_part(run, entry.base, entry.size, entry.silent, false, [&](Part part) {
        Cell& cell = cell_of(part.sector);
        Touch touch = Touch::of(whole, part);
        touch.follow(touches_, cell.head);
        keep(cell, touch);
      });
    }
  }
  marked_.entries.clear();
  if (unmarked_.entries.empty()) runs_.clear(), runs_number_ = block_.shapes.new_log();
  compact();
}

// A thread that walks through a sector on one line of code makes one touch.
void BlockHistory::keep(Cell& cell, const Touch& touch) {
  Touch& last = touches_[cell.head];
  if (cell.head && last.thread == touch.thread && last.further_threads == touch.further_threads &&
      last.time == touch.time && last.traits == touch.traits && !(touch.traits & kSpread) &&
      last.block == touch.block && !(last.bytes & touch.bytes) &&
      block_.launch.listing.share_a_line(last.site, touch.site)) {
    return void(last.bytes |= touch.bytes);
  }
  cell.head = touches_.size();
  touches_.push_back(touch);
}

void BlockHistory::file(const Placed& placed, bool keeps) {
  file_marked();
  Entry entry;
  describe(placed, block_.index, entry);
  const Touch whole = entry.whole();
  const uint32_t first_own = touches_.size();
  for (const Run& run : placed.shape.runs()) {
    for_each_part(run, placed.base, entry.size, placed.silent, is_plain_write(placed.traits),
                  [&](Part part) {
                    Cell& cell = cell_of(part.sector);
                    Touch touch = Touch::of(whole, part);
                    touch.follow(touches_, cell.head);
                    if (cell.head) check(placed, touch, first_own);
                    if (keeps) keep(cell, touch);
                  });
  }
}

void BlockHistory::check(const Placed& placed, const Touch& touch, uint32_t first_own) {
  if (touch.traits & kRetries) note_retry(touch);
  const Touch* const own = touches_.data() + first_own;
  check_touch(
      CountedTouches{touches_.data(), steps_}, touch, false,
      [&](const Touch& earlier, uint32_t bytes, const Touch& later, bool any) {
        // Not even lanes that run in step are ordered within one instruction.
        if (&earlier < own && ordering_.precedes(earlier, bytes, later, any)) return true;
        return !any && !later.further_threads && idle_reads_ &&
               idle_reads_->puts_off(placed.access, {earlier, bytes}, later);
      },
      [&](Conflict conflict, const Touch& later) {
        report_race(block_, describe_race(ordering_, kind_, placed.access, conflict, later));
      });
}

// A plain read is the usual first guess of a compare-and-swap loop, or test before a maximum.
void BlockHistory::note_retry(const Touch& atomic) {
  for (uint32_t at = atomic.older[Touch::kReadList]; at;
       at = touches_[at].older[Touch::kReadList]) {
    const Touch& read = touches_[at];
    const bool is_own = read.traits & kCollective
                            ? ordering_.warp_of(read.thread) == ordering_.warp_of(atomic.thread)
                            : read.thread < atomic.thread + atomic.threads() &&
                                  atomic.thread < read.thread + read.threads();
    if (is_own && read.bytes & atomic.bytes) return block_.launch.note_retried(read.site);
  }
}

void BlockHistory::start_copy(const Placed& placed) {
  enter(placed);
  const uint64_t read = placed.traits & kWrites ? zones_[0][0] | zones_[0][1] : 0;
  if (!((read | zones_[1][0] | zones_[1][1]) & placed.zones)) return;
  mark_logged(placed.zones);
  Entry entry;
  describe(placed, block_.index, entry);
  if (!mark<false>(entry, placed.shape.runs())) file(placed, false);
}

void BlockHistory::land_copy(const Placed& placed, Agent copier) {
  enter(placed);
  zones_[bool(placed.traits & kWrites)][false] |= placed.zones;
  log(unmarked_, placed, placed.traits & kAsync ? copier : block_.index);
}

// Drops what two later stores have replaced, and what the same threads have done again since.
void BlockHistory::compact() {
  const size_t usual = std::max(kept_at_compaction_, pages_.size() * kPageSectors);
  const bool is_slow = steps_ > kStepsOfACompaction * (touches_.size() + usual);
  if (!is_slow && touches_.size() < 2 * usual + kSpareTouches) return;
  std::vector<Touch> kept(1), own;
  std::set<std::tuple<uint32_t, uint32_t, uint32_t, uint32_t, Traits>> repeated;
  for (Page& page : pages_) {
    for (Cell& cell : page.cells) {
      Touch cursor{};
      cursor.follow(touches_, cell.head);
      uint32_t once = 0, twice = 0;
      own.clear(), repeated.clear();
      for (uint32_t* newest; *(newest = std::max_element(cursor.older, std::end(cursor.older)));) {
        const Touch& touch = touches_[*newest];
        *newest = touch.older[touch.list()];
        if (!(touch.bytes & ~twice)) continue;
        if (touch.replaces()) {
          twice |= once & touch.bytes, once |= touch.bytes;
        } else if (!repeated
                        .emplace(touch.bytes, touch.block, touch.thread, touch.threads(),
                                 touch.traits)
                        .second) {
          continue;
        }
        own.push_back(touch);
      }
      cell.head = 0;
      for (auto touch = own.rbegin(); touch != own.rend(); ++touch) {
        touch->follow(kept, std::exchange(cell.head, kept.size()));
        kept.push_back(*touch);
      }
    }
  }
  touches_ = std::move(kept);
  kept_at_compaction_ = touches_.size(), steps_ = 0;
}

}  // namespace kernelproof::sim
