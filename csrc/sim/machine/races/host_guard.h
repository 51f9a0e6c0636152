// Races between the host and work that it has issued and not waited for. The host's own accesses
// are seen by protecting the pages that such work may use.
#pragma once

#include <deque>
#include <mutex>

#include "sim/machine/address_space.h"
#include "sim/machine/races/page_traps.h"
#include "sim/machine/races/stream_races.h"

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
  // `is_unasked` if the task ran without the host's waiting for it in the runtime.
  std::optional<Finding> check(const StreamRaces::Trace& trace, bool is_unasked) const;
  void end_claim(const Task& task);
  void after_fork();

 private:
  struct Claim {
    AddressRange range, pages;
    bool writes;
    uint32_t allocation;

    bool operator<(const Claim& other) const {
      return std::tie(writes, range.begin, range.end) <
             std::tie(other.writes, other.range.begin, other.range.end);
    }
  };
  // What the host did after one task was issued, and before the next that has claims.
  struct Touches {
    uint64_t after;
    ByteSet written, read_in_bulk;
    std::map<uint64_t, uint32_t> reads;  // how often each address
  };

  bool on_fault(uint64_t address, bool& steps) override;
  void on_step() override;
  bool on_system_call(AddressRange range, bool writes) override;

  int protection_of(uint64_t page) const;
  bool is_claimed(AddressRange range) const;
  void open(uint64_t page, bool for_writing);
  void collect_writes();
  void lower();
  Touches& current();

  const AddressSpace& memory_;
  std::recursive_mutex mutex_;
  std::map<uint64_t, std::vector<Claim>> claims_;  // by task
  std::map<Claim, uint32_t> guarded_;              // and how many tasks have each
  bool is_lifted_ = false;
  uint64_t last_claim_ = 0;
  uint32_t steps_left_ = 0;
  // Each with its bytes from before, once it is open for writing.
  std::map<uint64_t, std::vector<uint8_t>> open_pages_;
  std::vector<uint64_t> stepped_pages_;
  std::deque<Touches> touches_;
};

}  // namespace kernelproof::sim
