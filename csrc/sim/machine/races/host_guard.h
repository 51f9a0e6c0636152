// Races between the host and work that it has issued and not waited for. The host's own accesses
// are seen by protecting the pages that such work may use.
#pragma once

#include <deque>
#include <mutex>

#include "sim/machine/address_space.h"
#include "sim/machine/agenda.h"
#include "sim/machine/races/page_traps.h"

namespace kernelproof::sim {

class HostGuard final : PageTraps::Listener {
 public:
  explicit HostGuard(const AddressSpace& memory) : memory_(memory) {}

  void claim(const Task& task);
  // Tasks run while the guard is lifted.
  void lift() override;
  void restore() {
    if (is_lifted_) lower();
  }
  // Whether the host has used the task's memory since it was issued.
  bool has_touched(const Task& task) const {
    return !touches_.empty() && touches_.back().after >= task.serial && claims_.count(task.serial);
  }
  // Those since the task was issued, as StreamRaces::HostAccesses.
  uint64_t add_accesses(uint64_t task, bool omits_polls, Footprint& footprint,
                        const std::function<bool(uint64_t)>& is_known);
  void end_claim(uint64_t task);

  // Returns whether the host seems to poll. That thread then stands still until it is released, so
  // that what it does after it has seen a flag does not happen while the guard is lifted.
  bool hold_poller();
  void release_poller() { is_holding_ = false; }

  void after_fork();

 private:
  // Stepping through a store only tells its line, so all tasks share a stock of such steps.
  static constexpr uint32_t kMostSpareStores = 2048, kSpareStoresOfATask = 2;

  struct Claim {
    AddressRange range, pages;
    bool writes;
    uint32_t allocation;

    bool operator<(const Claim& other) const {
      return std::tie(writes, range.begin, range.end) <
             std::tie(other.writes, other.range.begin, other.range.end);
    }
  };
  struct Read {
    Origin origin;  // of the first
    uint32_t times = 0;
  };
  // What the host did after one task was issued, and before the next that has claims.
  struct Touches {
    uint64_t after;
    std::map<Origin, ByteSet> written, read_in_bulk;
    std::map<uint64_t, Read> reads;  // by address
  };
  struct OpenPage {
    std::vector<uint8_t> before;  // its bytes, once it is open for writing
    Origin writer;
    bool is_stepped = false;  // it closes again after one instruction
  };

  bool on_fault(uint64_t address, bool& steps) override;
  void on_step() override;
  bool on_system_call(AddressRange range, bool writes) override;

  int protection_of(uint64_t page) const;
  bool is_claimed(AddressRange range) const;
  Origin origin_if_guarded(AddressRange range);
  void open(uint64_t page, bool for_writing, Origin origin);
  void close(uint64_t page, const OpenPage& open);
  void collect_writes();
  void lower();
  Touches& current();

  const AddressSpace& memory_;
  std::recursive_mutex mutex_;
  std::map<uint64_t, std::vector<Claim>> claims_;  // by task
  std::map<Claim, uint32_t> guarded_;              // and how many tasks have each
  bool is_lifted_ = false;
  std::atomic<bool> is_holding_{false}, has_held_{false};
  uint64_t last_claim_ = 0;
  uint32_t steps_left_ = 0;
  uint32_t stores_left_ = 0, spare_stores_ = kMostSpareStores;
  std::map<uint64_t, OpenPage> open_pages_;
  std::vector<uint64_t> stepped_pages_;
  std::deque<Touches> touches_;
};

}  // namespace kernelproof::sim
