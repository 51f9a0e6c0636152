// One allocation: its bytes, and what the checks remember about each 32-byte sector.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <map>

#include "sim/machine/lanes.h"
#include "sim/machine/zeroed_array.h"

namespace kernelproof::sim {

constexpr uint32_t kSectorBytes = 32;
constexpr uint32_t kWholeSector = ~0u;

// Calls visit(sector number, one bit per byte of it) for each sector that a range touches.
template <class Visit>
inline void for_each_sector(uint64_t address, uint64_t bytes, Visit visit) {
  if (bytes == 0) return;
  const uint64_t end = address + bytes - 1, last = end / kSectorBytes;
  uint32_t covered = kWholeSector << address % kSectorBytes;
  for (uint64_t sector = address / kSectorBytes; sector <= last; ++sector) {
    if (sector == last) covered &= kWholeSector >> (kSectorBytes - 1 - end % kSectorBytes);
    visit(sector, covered);
    covered = kWholeSector;
  }
}

// The last launch that used a sector, and how. GridHistory gives it its meaning.
using SectorCell = std::atomic<uint64_t>;

enum class MemoryKind { Device, Pinned, Registered, Managed };

struct AddressRange {
  uint64_t begin = 0, end = 0;

  bool holds(uint64_t address, uint64_t bytes) const {
    return address >= begin && address <= end && bytes <= end - address;
  }
};

class Allocation {
 public:
  // Every kind but Device lives in host memory at `base`, which the caller provides.
  Allocation(MemoryKind kind, int device, uint64_t base, uint64_t size, uint32_t serial);

  uint8_t* at(uint64_t address) const { return bytes_ + (address - range.begin); }
  // By the sector's number in the address space.
  SectorCell* cells() const { return cells_.data() - first_sector_; }

  // One bit for each byte. The host writes its own memory unseen, so all of that counts.
  uint32_t initialised(uint64_t sector) const {
    return assumed_initialised_
               ? kWholeSector
               : initialised_[sector - first_sector_].load(std::memory_order_relaxed);
  }
  bool is_all_initialised() const { return assumed_initialised_; }
  void note_stored(uint64_t sector, uint32_t initialised) const {
    initialised_[sector - first_sector_].store(initialised, std::memory_order_relaxed);
  }
  void set_initialised(uint64_t address, uint64_t bytes);
  void set_uninitialised(uint64_t address, uint64_t bytes);
  // Fills all of device memory with zeros, at no cost where it is large.
  void clear();
  bool is_initialised(uint64_t address, uint64_t bytes) const;
  void copy_initialised(uint64_t address, const Allocation& source, uint64_t from, uint64_t bytes);

  void forbid(AddressRange band);
  // The stretch around `address` that kernels may touch; empty inside a forbidden band.
  AddressRange allowed_around(uint64_t address) const;

  const MemoryKind kind;
  const int device;
  const AddressRange range;
  const uint32_t serial;
  uint64_t freed_at = UINT64_MAX;  // the tasks up to this number may still use it

 private:
  void mark_initialised(uint64_t address, uint64_t bytes);
  void stop_assuming();

  const uint64_t first_sector_;
  bool assumed_initialised_;
  ZeroedArray<uint8_t> storage_;
  uint8_t* const bytes_;
  ZeroedArray<std::atomic<uint32_t>> initialised_;
  ZeroedArray<SectorCell> cells_;
  std::map<uint64_t, uint64_t> forbidden_;  // begin to end; disjoint
};

}  // namespace kernelproof::sim
