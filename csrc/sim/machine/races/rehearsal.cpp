#include "sim/machine/races/rehearsal.h"

namespace kernelproof::sim {

Rehearsal::Copy::Copy(const Allocation& original)
    : allocation(MemoryKind::Device, original.device, original.range.begin,
                 original.range.end - original.range.begin, original.serial),
      is_filled((original.range.end - original.range.begin) / kChunkBytes + 2) {}

void Rehearsal::Copy::fill(const Allocation& original, uint64_t chunk) {
  const AddressRange range = original.range;
  if (std::exchange(is_filled[chunk - range.begin / kChunkBytes], true)) return;
  const uint64_t begin = std::max(chunk * kChunkBytes, range.begin);
  const uint64_t bytes = std::min((chunk + 1) * kChunkBytes, range.end) - begin;
  std::memcpy(allocation.at(begin), original.at(begin), bytes);
  for_each_sector(begin, bytes, [&](uint64_t sector, uint32_t) {
    allocation.note_stored(sector, original.initialised(sector));
  });
}

void Rehearsal::Copy::fill(const Allocation& original, uint64_t begin, uint64_t end) {
  for (uint64_t chunk = begin / kChunkBytes; chunk * kChunkBytes < end; ++chunk) fill(original, chunk);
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
