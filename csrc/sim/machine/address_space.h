// The memory of all devices, in one address space.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "sim/machine/allocation.h"
#include "sim/machine/finding.h"

namespace kernelproof::sim {

// Device addresses lie above any host address, so a host that follows one crashes as it would on
// hardware. They are never used twice, so a stale pointer stays stale.
constexpr uint64_t kDeviceAddressBase = 1ull << 52;

inline bool is_device_address(uint64_t address) { return address >= kDeviceAddressBase; }

class AddressSpace {
 public:
  AddressSpace(int devices, uint64_t capacity) : capacity_(capacity), used_(devices) {}

  uint64_t allocate(MemoryKind kind, int device, uint64_t bytes);
  void register_host(int device, uint64_t address, uint64_t bytes);
  void release(const Allocation& allocation);
  void release_device(int device);
  uint64_t available(int device) const { return capacity_ - used_[device]; }

  Allocation* find(uint64_t address) const;
  // Throws unless the range lies in one allocation, or is plain host memory (then null).
  Allocation* resolve(uint64_t address, uint64_t bytes) const;

  void copy(uint64_t to, uint64_t from, uint64_t bytes);
  void fill(uint64_t to, uint8_t value, uint64_t bytes);

  // False if nothing changed.
  bool set_peer_access(int device, int peer, bool enabled);
  bool reaches(int device, const Allocation& allocation) const;

  // Why a kernel on `device` may not touch this range.
  std::pair<FindingKind, std::string> diagnose(int device, uint64_t address, uint64_t bytes) const;

 private:
  const Allocation* nearest(uint64_t address) const;

  const uint64_t capacity_;
  std::vector<uint64_t> used_;
  uint64_t next_address_ = kDeviceAddressBase;
  std::map<uint64_t, std::unique_ptr<Allocation>> live_;
  std::map<uint64_t, uint64_t> freed_;  // begin to end
  std::set<std::pair<int, int>> peers_;
};

}  // namespace kernelproof::sim
