#include "sim/machine/races/rehearsal.h"

namespace kernelproof::sim {

Rehearsal::Copy::Copy(const Allocation& original)
    : allocation(MemoryKind::Device, original.device, original.range.begin,
                 original.range.end - original.range.begin, original.serial),
      is_filled((original.range.end - original.range.begin) / kChunkBytes + 2),
      last_seen(original.kind == MemoryKind::Device ? 0
                                                    : original.range.end - original.range.begin) {}

void Rehearsal::Copy::fill(const Allocation& original, uint64_t chunk) {
  const AddressRange range = original.range;
  if (std::exchange(is_filled[chunk - range.begin / kChunkBytes], true)) return;
  const uint64_t begin = std::max(chunk * kChunkBytes, range.begin);
  const uint64_t bytes = std::min((chunk + 1) * kChunkBytes, range.end) - begin;
  std::memcpy(allocation.at(begin), original.at(begin), bytes);
  if (original.kind != MemoryKind::Device) {
    std::memcpy(&last_seen[begin - range.begin], allocation.at(begin), bytes);
  }
  for_each_sector(begin, bytes, [&](uint64_t sector, uint32_t) {
    allocation.note_stored(sector, original.initialised(sector));
  });
}

void Rehearsal::Copy::fill(const Allocation& original, uint64_t begin, uint64_t end) {
  for (uint64_t chunk = begin / kChunkBytes; chunk * kChunkBytes < end; ++chunk)
    fill(original, chunk);
  if (original.kind != MemoryKind::Device) follow_host(original, begin, end);
}

// The host's threads go on meanwhile. A flag of theirs must not be newer than the data that it
// covers.
void Rehearsal::Copy::follow_host(const Allocation& original, uint64_t begin, uint64_t end) {
  uint8_t now[kChunkBytes];
  for (; begin < end; begin += kChunkBytes) {
    const uint64_t bytes = std::min(end - begin, kChunkBytes);
    uint8_t* const before = &last_seen[begin - original.range.begin];
    std::memcpy(now, original.at(begin), bytes);
    for (uint64_t at = 0; at < bytes; ++at) {
      if (std::exchange(before[at], now[at]) != now[at]) *allocation.at(begin + at) = now[at];
    }
  }
}

const Allocation& Rehearsal::copy_of(const Allocation& allocation, const Placed& placed) {
  Copy& copy = copies_.try_emplace(allocation.serial, allocation).first->second;
  uses_host_memory |= allocation.kind != MemoryKind::Device && placed.traits & kStrong;
  for (const Run& run : placed.shape.runs()) {
    const uint64_t begin = placed.base + run.offset;
    copy.fill(allocation, begin, begin + run.bytes(placed.access.size));
  }
  return copy.allocation;
}

Allocation& Rehearsal::copy_of(const Allocation& allocation, uint64_t address, uint64_t bytes) {
  constexpr uint64_t kMostCopiedBytes = 4 << 20, kBytesOfAnInstruction = 64;
  if ((copied_bytes_ += bytes) > kMostCopiedBytes) throw CutShort();
  work += bytes / kBytesOfAnInstruction;
  Copy& copy = copies_.try_emplace(allocation.serial, allocation).first->second;
  copy.fill(allocation, address, address + bytes);
  return copy.allocation;
}

}  // namespace kernelproof::sim
