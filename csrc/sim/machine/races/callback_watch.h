// Sees what a host function does to pinned and managed memory, by protecting all of it meanwhile.
#pragma once

#include <thread>

#include "sim/machine/address_space.h"
#include "sim/machine/agenda.h"
#include "sim/machine/races/page_traps.h"

namespace kernelproof::sim {

// The program's other threads go on, so it counts only the instructions that it steps through.
class CallbackWatch final : PageTraps::Listener {
 public:
  explicit CallbackWatch(const AddressSpace& memory) : memory_(memory) {}

  // No other listener may have pages protected.
  void run(const Work& callback, Footprint& footprint);
  void lift() override;

 private:
  struct Step {
    uint64_t address;
    Origin origin;
    std::vector<uint8_t> before;  // from there on, if it writes
  };

  bool on_fault(uint64_t address, bool& steps) override;
  void on_step() override;
  bool on_system_call(AddressRange range, bool writes) override;

  bool is_watched(uint64_t page) const;
  Origin origin_if_watched(uint64_t address);
  void set_protection(uint64_t page, int protection);

  const AddressSpace& memory_;
  std::recursive_mutex mutex_;
  Footprint* footprint_ = nullptr;
  std::thread::id thread_;
  std::vector<AddressRange> watched_;
  std::map<uint64_t, int> opened_;  // the protection of each page that is not closed
  std::map<uint64_t, Step> step_;   // by page: what the present instruction does
  uint32_t steps_left_ = 0;
};

}  // namespace kernelproof::sim
