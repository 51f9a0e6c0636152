// Races between the blocks of a launch, as one of them sees it.
#pragma once

#include <thread>

#include "sim/machine/races/ordering.h"

namespace kernelproof::sim {

// Where blocks do not signal to each other, a touch needs only its block and its line, two blocks
// that read a byte speak for all, and the sectors that a block treats alike share their history.
// Where they do, every reader is kept with its threads.
class GridHistory {
 public:
  // A sector's cell holds its newest touch, these marks, and the launch that they belong to.
  static constexpr uint64_t kRead = 1ull << 32, kWritten = 2 * kRead, kLocked = 4 * kRead;

  GridHistory(BlockContext& block, Ordering& ordering, FindingKind kind);

  // For a load through the read-only cache, which nothing orders after a store of its launch.
  void check_unchanged(const Placed& placed, const SectorCell* cells);

  // Adds the parts of one access. It is a local, so that what it remembers stays in registers.
  class Pass {
   public:
    Pass(GridHistory& history, const Placed& placed)
        : history_(history),
          launch_mark_(history.launch_mark_),
          is_threaded_(history.block_.launch.is_threaded) {
      history.placed_ = &placed;
    }
    ~Pass() {
      history_.block_.counters.distinct_sectors_read += first_reads_;
      history_.block_.counters.distinct_sectors_written += first_writes_;
    }

    KP_INLINE void add(SectorCell& cell, Part part, uint64_t marks) {
      for (;; std::this_thread::yield()) {
        uint64_t seen = cell.load(std::memory_order_acquire);
        if (seen & kLocked) continue;
        const uint64_t before = of_this_launch(seen), after = extended(before, part) | marks;
        if (after == seen) return;
        if (!is_threaded_) return unlock(cell, before, after);
        if (cell.compare_exchange_strong(seen, after)) return count(after & ~before);
      }
    }

    // For whole sectors that follow each other. Most are like the one before, and become like it.
    KP_INLINE void add_whole(SectorCell* cells, Part part, uint32_t sectors, uint64_t marks) {
      for (const uint64_t end = part.sector + sectors; part.sector < end;) {
        if (is_threaded_) {
          add(cells[part.sector], part, marks), ++part.sector, part.lane += part.count;
          continue;
        }
        const uint64_t first = part.sector, seen = cells[first].load(std::memory_order_relaxed);
        const uint64_t before = of_this_launch(seen), after = extended(before, part) | marks;
        uint64_t next = first;
        do {
          cells[next++].store(after, std::memory_order_relaxed);
        } while (key_ && next < end && cells[next].load(std::memory_order_relaxed) == seen);
        count(after & ~before, next - first);
        part.sector = next, part.lane += (next - first) * part.count;
      }
    }
    // For the runs from `run` on, while each lies in one sector and is like the first was. That
    // one has just been added, to a cell that held `seen`. Returns the first that is not.
    KP_INLINE const Run* add_alike(SectorCell* cells, const Run* run, const Run* end, uint64_t base,
                                   uint64_t seen) {
      if (is_threaded_ || !key_) return run + 1;
      const Run first = *run;
      const uint64_t after =
          cells[(base + first.offset) / kSectorBytes].load(std::memory_order_relaxed);
      const Run* next = run + 1;
      for (; next != end; ++next) {
        const Run own = *next;
        SectorCell& cell = cells[(base + own.offset) / kSectorBytes];
        if ((own.offset ^ first.offset) % kSectorBytes || own.count != first.count ||
            own.spread != first.spread || cell.load(std::memory_order_relaxed) != seen) {
          break;
        }
        cell.store(after, std::memory_order_relaxed);
      }
      count(after & ~of_this_launch(seen), next - run - 1);
      return next;
    }
    bool is_threaded() const { return is_threaded_; }

    // A store holds the sector while it compares and changes its bytes.
    KP_INLINE uint64_t lock(SectorCell& cell) {
      if (!is_threaded_) return of_this_launch(cell.load(std::memory_order_relaxed));
      for (;; std::this_thread::yield()) {
        const uint64_t seen = cell.exchange(kLocked, std::memory_order_acquire);
        if (!(seen & kLocked)) return of_this_launch(seen);
      }
    }
    KP_INLINE uint64_t extended(uint64_t state, Part part) {
      const uint32_t head = state;
      const uint64_t key = uint64_t{head} << 32 | part.bytes;
      if (__builtin_expect(key != key_ || part.silent != is_silent_, false)) {
        const Outcome outcome = history_.extend(head, part);
        key_ = outcome.holds_for_others ? key : 0, is_silent_ = part.silent, head_ = outcome.head;
      }
      return state - head + head_;
    }
    KP_INLINE void unlock(SectorCell& cell, uint64_t before, uint64_t after) {
      count(after & ~before);
      cell.store(after, std::memory_order_release);
    }

   private:
    KP_INLINE uint64_t of_this_launch(uint64_t state) const {
      return (state ^ launch_mark_) < kLocked ? state : launch_mark_;
    }
    KP_INLINE void count(uint64_t marks, uint32_t sectors = 1) {
      first_reads_ += marks & kRead ? sectors : 0, first_writes_ += marks & kWritten ? sectors : 0;
    }

    GridHistory& history_;
    const uint64_t launch_mark_;
    const bool is_threaded_;
    bool is_silent_ = false;
    uint64_t key_ = 0;
    uint32_t head_ = 0, first_reads_ = 0, first_writes_ = 0;
  };

 private:
  struct Outcome {
    uint32_t head;
    bool holds_for_others;  // sectors with the same history, in the same block
  };
  // What a part does to a history, which holds for the rest of the block.
  struct Step {
    uint32_t head, bytes = 0, site, result;
    uint64_t block;
    Traits traits;
    bool silent;
  };

  Outcome extend(uint32_t head, Part part);
  Touch touch_of(uint32_t head, const Part& part) const;
  bool check(const Touch& touch, uint64_t sector);
  uint32_t bytes_worth_keeping(const Touch& touch, uint64_t sector, bool& holds_for_others);
  uint32_t keep(const Touch& touch);
  bool is_over_budget() const;

  BlockContext& block_;
  Ordering& ordering_;
  const FindingKind kind_;
  TouchStore& touches_;
  const uint64_t launch_mark_;
  const bool is_exact_;
  const Placed* placed_ = nullptr;
  std::vector<Step> steps_;       // a cache
  std::vector<uint32_t> recent_;  // a cache of touches, by their content
  // This block's silent stores that were not kept, as its own reads may count on them.
  std::unordered_map<uint64_t, uint32_t> vouched_;
  uint64_t vouching_block_ = 0;
};

}  // namespace kernelproof::sim
