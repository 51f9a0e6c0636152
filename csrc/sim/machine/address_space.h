// The memory of all devices, in one address space.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "sim/machine/allocation.h"
#include "sim/machine/finding.h"
#include "sim/machine/races/footprint.h"
#include "sim/machine/races/rehearsal.h"

namespace kernelproof::sim {

// Device addresses lie above any host address, so a host that follows one crashes as it would on
// hardware. They are never used twice, so a stale pointer stays stale.
constexpr uint64_t kDeviceAddressBase = 1ull << 52;

inline bool is_device_address(uint64_t address) { return address >= kDeviceAddressBase; }

class AddressSpace {
 public:
  explicit AddressSpace(int devices) : used_(devices) {}

  uint64_t allocate(MemoryKind kind, int device, uint64_t bytes);
  void register_host(int device, uint64_t address, uint64_t bytes);
  void release(const Allocation& allocation);
  void release_device(int device);
  // Frees device memory without waiting: the tasks up to number `last_user` may still use it.
  void retire(Allocation& allocation, uint64_t last_user);
  void release_retired(uint64_t first_pending);
  uint64_t used(int device) const { return used_[device]; }
  // About what the retired allocations take of the host's memory before they are touched.
  uint64_t retired_weight() const { return retired_weight_; }
  bool has_host_memory() const {
    return !live_.empty() && !is_device_address(live_.begin()->first);
  }

  const std::set<uint64_t>& managed() const { return managed_; }
  // Pinned, registered and managed memory; at most so many.
  std::vector<const Allocation*> on_host(size_t most) const;

  Allocation* find(uint64_t address) const;
  // Throws unless the range lies in one allocation, or is plain host memory (then null).
  Allocation* resolve(uint64_t address, uint64_t bytes) const;

  void copy(uint64_t to, uint64_t from, uint64_t bytes);
  // With `bytes` of a value of 1, 2 or 4 bytes, over and over.
  void fill(uint64_t to, uint32_t value, uint64_t bytes, uint32_t value_bytes = 1);

  // False if nothing changed.
  bool set_peer_access(int device, int peer, bool enabled);
  bool reaches(int device, const Allocation& allocation) const;

  // Why a kernel on `device` may not touch this range.
  std::pair<FindingKind, std::string> diagnose(int device, uint64_t address, uint64_t bytes) const;

  uint32_t allocations() const { return allocations_; }

  // Whether an allocator that would hand out parts of larger allocations has been replaced.
  bool has_tensors = false;
  // Of the task that is running: its number, and where to note what it touches, if anywhere.
  uint64_t now = UINT64_MAX;
  Footprint* footprint = nullptr;
  Rehearsal* rehearsal = nullptr;  // whose memory copies and fills use
  // While a launch waits for other tasks, what those release stays here, as it may still point
  // there.
  std::optional<std::vector<std::unique_ptr<Allocation>>> released;

 private:
  Allocation* in_use(uint64_t address, uint64_t bytes) const;
  void note_store(const Allocation& target, uint64_t to, const uint8_t* data, uint64_t bytes) const;
  const Allocation* nearest(uint64_t address) const;

  std::vector<uint64_t> used_;
  uint64_t next_address_ = kDeviceAddressBase;
  std::map<uint64_t, std::unique_ptr<Allocation>> live_;
  std::map<uint64_t, uint64_t> freed_;                 // begin to end
  std::deque<std::pair<uint64_t, uint64_t>> retired_;  // the last user, and the address
  uint64_t retired_weight_ = 0;
  uint32_t allocations_ = 0;
  std::set<uint64_t> managed_;
  std::set<std::pair<int, int>> peers_;
};

}  // namespace kernelproof::sim
