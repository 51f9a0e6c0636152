// Races between the threads of one block, in one memory.
#pragma once

#include "sim/machine/races/idle_reads.h"

namespace kernelproof::sim {

// It goes back only to the block's last barrier, and looks no closer than it must:
// 1. An access to zones in which nothing can conflict with it is only logged.
// 2. Otherwise the accesses to those zones mark their bytes. That clears it if they are different
//    bytes, or the same threads' each time.
// 3. Otherwise all that is marked is filed under its sectors, and find_conflict decides.
class BlockHistory {
 public:
  BlockHistory(BlockContext& block, Ordering& ordering, FindingKind kind,
               IdleReads* idle_reads = nullptr)
      : block_(block), ordering_(ordering), kind_(kind), idle_reads_(idle_reads) {}

  void add(const Placed& placed) {
    enter(placed);
    const bool writes = placed.traits & kWrites, is_strong = placed.traits & kStrong;
    uint64_t rivals = zones_[true][false];
    if (!is_strong) rivals |= zones_[true][true];
    if (writes) rivals |= zones_[false][false] | (is_strong ? 0 : ~uint64_t{0});
    zones_[writes][is_strong] |= placed.zones;
    rivals & placed.zones ? mark_and_add(placed) : log(unmarked_, placed, block_.index);
  }
  // The two ends of an asynchronous access. With kAsync, `copier` lands it, rather than its
  // threads.
  void start_copy(const Placed& placed);
  void land_copy(const Placed& placed, Agent copier);

 private:
  struct Entry {
    uint64_t base, zones;
    LaneMask silent;
    uint32_t block, site;
    Time time;
    uint32_t first_run, last_run;
    Traits traits;
    uint16_t first_thread, size;

    Touch whole() const { return {{}, 0, block, time, site, traits, first_thread}; }
  };
  struct Log {
    std::vector<Entry> entries;
    uint64_t zones = 0;
  };
  struct Cell {
    uint32_t touched, written;
    uint32_t owners;  // which thread has each byte, while that is the same in all accesses
    uint32_t head;
  };
  static constexpr uint32_t kPageSectors = 32;
  struct Page {
    uint64_t number;
    Cell cells[kPageSectors];
  };

  void enter(const Placed& placed) {
    if (barrier_ != ordering_.last_barrier()) forget();
    ordering_.note_access(placed);
  }
  void forget();
  void describe(const Placed& placed, uint32_t block, Entry& entry) const;
  void log(Log& log, const Placed& placed, uint32_t block);
  bool is_log_long() const;
  Runs runs_of(const Entry& entry) const {
    return {runs_.data() + entry.first_run, runs_.data() + entry.last_run};
  }

  // Returns whether the marks clear the access.
  template <bool leaves_marks>
  bool mark(const Entry& entry, Runs runs);
  void mark_logged(uint64_t zones);
  void mark_and_add(const Placed& placed);

  void file_marked();
  void file(const Placed& placed, bool keeps);
  void check(const Placed& placed, const Touch& touch, uint32_t first_own);
  void note_retry(const Touch& atomic);
  void keep(Cell& cell, const Touch& touch);
  void compact();

  Cell& cell_of(uint64_t sector) {
    const uint64_t number = sector / kPageSectors;
    if (page_number_ != number) turn_to(number);
    return page_->cells[sector % kPageSectors];
  }
  void turn_to(uint64_t number);
  uint32_t& slot_of(uint64_t number);

  BlockContext& block_;
  Ordering& ordering_;
  const FindingKind kind_;
  IdleReads* const idle_reads_;
  Time barrier_ = 0;
  uint64_t zones_[2][2] = {};  // by whether the accesses write, and whether they are strong

  Log unmarked_, marked_;
  std::vector<Run> runs_;
  uint64_t runs_number_ = 0;

  std::vector<Touch> touches_;  // from 1 on
  size_t kept_at_compaction_ = 0;
  uint64_t steps_ = 0;  // of checks, since then
  std::vector<Page> pages_;
  std::vector<uint32_t> slots_;  // a hash table of pages, each as its index plus 1
  Page* page_ = nullptr;
  uint64_t page_number_ = UINT64_MAX;
};

}  // namespace kernelproof::sim
