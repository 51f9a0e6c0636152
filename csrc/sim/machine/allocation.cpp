#include "sim/machine/allocation.h"

#include <utility>

namespace kernelproof::sim {

Allocation::Allocation(MemoryKind kind, int device, uint64_t base, uint64_t size, uint32_t serial)
    : kind(kind),
      device(device),
      range{base, base + size},
      serial(serial),
      first_sector_(base / kSectorBytes),
      assumed_initialised_(kind != MemoryKind::Device),
      storage_(kind == MemoryKind::Device ? size : 0),
      bytes_(kind == MemoryKind::Device ? storage_.data() : reinterpret_cast<uint8_t*>(base)),
      initialised_(size / kSectorBytes + 3),
      cells_(size / kSectorBytes + 3) {}

void Allocation::clear() {
  storage_.clear();
  assumed_initialised_ = true;
}

// Before a part of device memory becomes uninitialised again.
void Allocation::stop_assuming() {
  if (kind != MemoryKind::Device || !std::exchange(assumed_initialised_, false)) return;
  mark_initialised(range.begin, range.end - range.begin);
}

bool Allocation::is_initialised(uint64_t address, uint64_t bytes) const {
  if (assumed_initialised_) return true;
  uint32_t missing = 0;
  for_each_sector(address, bytes, [&](uint64_t sector, uint32_t covered) {
    missing |= covered & ~initialised(sector);
  });
  return !missing;
}

void Allocation::set_initialised(uint64_t address, uint64_t bytes) {
  if (assumed_initialised_) return;
  if (bytes == range.end - range.begin) {
    return void(assumed_initialised_ = true);
  }
  mark_initialised(address, bytes);
}

void Allocation::mark_initialised(uint64_t address, uint64_t bytes) {
  for_each_sector(address, bytes, [&](uint64_t sector, uint32_t covered) {
    // Reading a fresh page before writing it would fault twice.
    const uint32_t now = covered == kWholeSector ? covered : initialised(sector) | covered;
    note_stored(sector, now);
  });
}

void Allocation::set_uninitialised(uint64_t address, uint64_t bytes) {
  stop_assuming();
  for_each_sector(address, bytes, [&](uint64_t sector, uint32_t covered) {
    // A sector that is so already is left alone, and its page of state costs nothing.
    const uint32_t before = initialised(sector);
    if (before & covered) note_stored(sector, before & ~covered);
  });
}

void Allocation::copy_initialised(uint64_t address, const Allocation& source, uint64_t from,
                                  uint64_t bytes) {
  if (source.is_initialised(from, bytes)) return set_initialised(address, bytes);
  stop_assuming();
  for_each_sector(address, bytes, [&](uint64_t sector, uint32_t covered) {
    const int skipped = first_lane(covered);
    const uint64_t origin = from + (sector * kSectorBytes + skipped - address);
    const uint64_t pair = source.initialised(origin / kSectorBytes) |
                          uint64_t{source.initialised(origin / kSectorBytes + 1)} << kSectorBytes;
    const uint32_t copied = pair >> origin % kSectorBytes << skipped;
    note_stored(sector, (initialised(sector) & ~covered) | (copied & covered));
  });
}

void Allocation::forbid(AddressRange band) {
  // Absorb every band that the new one touches.
  auto next = forbidden_.upper_bound(band.end);
  while (next != forbidden_.begin() && std::prev(next)->second >= band.begin) {
    band.begin = std::min(band.begin, std::prev(next)->first);
    band.end = std::max(band.end, std::prev(next)->second);
    forbidden_.erase(std::prev(next));
  }
  forbidden_[band.begin] = band.end;
}

AddressRange Allocation::allowed_around(uint64_t address) const {
  const auto next = forbidden_.upper_bound(address);
  const uint64_t begin = next == forbidden_.begin() ? range.begin : std::prev(next)->second;
  const uint64_t end = next == forbidden_.end() ? range.end : next->first;
  return address < begin ? AddressRange{} : AddressRange{begin, end};
}

}  // namespace kernelproof::sim
