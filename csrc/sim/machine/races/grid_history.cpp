#include "sim/machine/races/grid_history.h"

#include "sim/machine/races/race_report.h"

namespace kernelproof::sim {
namespace {

constexpr int kCacheBits = 9;
// Touches with their threads may take this much, and half of the bytes that the launch has used.
constexpr uint32_t kFreeTouches = 1 << 16;
constexpr int kMostStepsToSaveATouch = 128;

size_t cache_slot(uint64_t first, uint64_t second) {
  return (first * 0x9E3779B97F4A7C15 + second) * 0xD6E8FEB86659FD93 >> (64 - kCacheBits);
}

}  // namespace

GridHistory::GridHistory(BlockContext& block, Ordering& ordering, FindingKind kind)
    : block_(block),
      ordering_(ordering),
      kind_(kind),
      touches_(block.launch.touches),
      launch_mark_(block.launch.id * 2 * kLocked),
      is_exact_(block.launch.habits.signals_between_blocks()),
      steps_(is_exact_ ? 0 : 1 << kCacheBits),
      recent_(1 << kCacheBits) {}

Touch GridHistory::touch_of(uint32_t head, const Part& part) const {
  const Access& access = placed_->access;
  Touch touch = Touch::of({{},
                           0,
                           uint32_t(block_.index),
                           ordering_.now(),
                           access.site,
                           placed_->traits,
                           uint16_t(access.first_thread)},
                          part);
  touch.follow(touches_, head);
  return touch;
}

GridHistory::Outcome GridHistory::extend(uint32_t head, Part part) {
  const uint32_t site = placed_->access.site;
  Step* step = nullptr;
  if (!is_exact_) {
    step = &steps_[cache_slot(uint64_t{head} << 32 | part.bytes, 2 * site + part.silent)];
    if (step->head == head && step->bytes == part.bytes && step->site == site &&
        step->block == block_.index && step->traits == placed_->traits &&
        step->silent == part.silent) {
      return {step->result, true};
    }
  }

  Touch touch = touch_of(head, part);
  bool holds_for_others = !head || placed_->phase == Placed::End || check(touch, part.sector);
  if (placed_->phase == Placed::Start) return {head, false};
  if (is_exact_ && placed_->phase == Placed::Whole && !is_over_budget())
    return {keep(touch), false};
  touch.traits = (touch.traits & ~(kSpread | kCollective | kAsync)) | kCoarse;
  touch.thread = touch.further_threads = 0;
  touch.time = is_exact_ ? ordering_.era() : 0;
  if (head) touch.bytes = bytes_worth_keeping(touch, part.sector, holds_for_others);
  const uint32_t result = touch.bytes ? keep(touch) : head;
  if (step && holds_for_others) {
    *step = {head, part.bytes, site, result, block_.index, placed_->traits, part.silent};
  }
  return {result, step && holds_for_others};
}

// Returns whether the touch is safe whatever its sector and threads.
bool GridHistory::check(const Touch& touch, uint64_t sector) {
  return check_touch(
      touches_, touch, block_.launch.habits.has_block_atomic,
      [&](const Touch& earlier, uint32_t bytes, const Touch& later, bool any) {
        return earlier.block == later.block || ordering_.precedes(earlier, bytes, later, any);
      },
      [&](Conflict conflict, const Touch& later) {
        if (vouching_block_ == block_.index && !(later.traits & kWrites)) {
          const auto own = vouched_.find(sector);
          if (own != vouched_.end() && !(conflict.bytes & ~own->second)) return;
        }
        report_race(block_, describe_race(ordering_, kind_, placed_->access, conflict, later));
      });
}

void GridHistory::check_unchanged(const Placed& placed, const SectorCell* cells) {
  const Access& access = placed.access;
  for (const int lane : EachLane(access.lanes)) {
    const uint64_t address = access.address[lane], sector = address / kSectorBytes;
    const uint64_t state = cells[sector].load(std::memory_order_acquire);
    if ((state ^ launch_mark_) >= kLocked || !(state & kWritten)) continue;
    const uint32_t bytes = low_bits(access.size) << address % kSectorBytes;
    const Touch read = touch_of(state, {sector, bytes, uint8_t(lane), 1});
    for (const Touch::List list : {Touch::kWriteList, Touch::kStrongList}) {
      for (uint32_t at = read.older[list]; at; at = touches_[at].older[list]) {
        const Touch& store = touches_[at];
        if (!store.changes() || !(store.bytes & bytes)) continue;
        return report_race(block_, {kind_, store, read, store.bytes & bytes, access.size, address,
                                    "the read-only cache need not see a store of its own launch, "
                                    "so this must not be __ldg or const __restrict__"});
      }
    }
  }
}

// Leaves out the bytes on which the touch would add nothing to what later checks find.
uint32_t GridHistory::bytes_worth_keeping(const Touch& touch, uint64_t sector,
                                          bool& holds_for_others) {
  const Touch::List list = touch.list();
  uint32_t open = touch.bytes, once = 0, needless = 0, crowded = 0;
  uint32_t next[] = {list == Touch::kWriteList ? 0 : touch.older[list],
                     touch.older[Touch::kWriteList]};
  bool has_changed = touch.older[Touch::kStrongList];
  for (int step = 0; open && step < kMostStepsToSaveATouch; ++step) {
    uint32_t& newest = *std::max_element(next, next + 2);
    if (!newest) break;
    const Touch& earlier = touches_[newest];
    newest = earlier.older[earlier.list()];
    const uint32_t shared = earlier.bytes & open;
    const bool is_own =
        earlier.block == touch.block && earlier.time == touch.time && earlier.traits & kCoarse;
    if (earlier.replaces()) {
      if (is_own && list != Touch::kStrongList) needless |= shared;
      has_changed |= shared != 0;
      open &= ~shared;
    } else if (earlier.traits == touch.traits && is_own) {
      needless |= shared, open &= ~shared;
    } else if (touch.traits & kObserves || touch.replaces()) {
      open &= ~shared;  // its place in the order matters
    } else if (earlier.traits == touch.traits && !is_exact_) {
      crowded |= once & shared, once |= shared;
    }
  }
  if (crowded && touch.traits & kSilent && has_changed) {
    if (std::exchange(vouching_block_, block_.index) != block_.index) vouched_.clear();
    vouched_[sector] |= crowded;
    holds_for_others = false;
  }
  return touch.bytes & ~needless & ~crowded;
}

uint32_t GridHistory::keep(const Touch& touch) {
  uint64_t words[4];
  std::memcpy(words, &touch, sizeof words);
  uint32_t& known = recent_[cache_slot(words[0] ^ words[2] << 7, words[1] * 31 + words[3])];
  if (!known || std::memcmp(&touches_[known], &touch, sizeof touch)) known = touches_.add(touch);
  return known;
}

// Such a launch has one host thread, so these are all its counts.
bool GridHistory::is_over_budget() const {
  const Counters& counters = block_.counters;
  return touches_.size() >
         kFreeTouches + (counters.distinct_sectors_read + counters.distinct_sectors_written) / 2;
}

}  // namespace kernelproof::sim
