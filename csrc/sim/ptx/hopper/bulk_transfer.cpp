#include "sim/ptx/hopper/bulk_transfer.h"

#include "sim/ptx/isa/mbarrier.h"
#include "sim/ptx/isa/transfer.h"

namespace kernelproof::sim::ptx {
namespace {

constexpr uint32_t kChunkBytes = kMaxAccessBytes;

struct Reduced {
  Reduction reduction;
  const uint8_t* data;

  static void apply(const void* erased, int lane, uint8_t* memory) {
    const auto& [reduction, data] = *static_cast<const Reduced*>(erased);
    const uint32_t size = bytes_of(reduction.type);
    uint64_t old = 0, value = 0;
    std::memcpy(&old, memory, size), std::memcpy(&value, data + lane * size, size);
    old = reduction.of(old, value, 0, false);
    std::memcpy(memory, &old, size);
  }
};

}  // namespace

template <class Visit>
void BulkTransfer::for_each_batch(const std::vector<Chunk>& chunks, Visit visit) {
  for (size_t first = 0; first < chunks.size(); first += kWarpSize) {
    const Chunk* const batch = &chunks[first];
    const Mask lanes = low_bits(std::min<size_t>(kWarpSize, chunks.size() - first));
    uint64_t in_shared[kWarpSize] = {}, others[kWarpSize] = {};
    Mask whole = 0;
    for (int lane : EachLane(lanes)) {
      in_shared[lane] = batch[lane].in_shared, others[lane] = batch[lane].other;
      whole |= Mask{batch[lane].bytes == kChunkBytes} << lane;
    }
    visit(batch, lanes, whole, in_shared, others);
  }
}

void BulkTransfer::read_shared(const uint64_t* addresses, Mask lanes, Payload& payload,
                               bool stays) {
  Access read = access_at(addresses, lanes, kChunkBytes, kAsync);
  read.lanes = warp_.block.shared.load(read, payload);
  if (stays) return warp_.bulk_reads.emplace_back(read, warp_.bulk_groups[lane_]), void();
  warp_.block.shared.land_read(access_at(addresses, read.lanes, kChunkBytes, kPlain));
}

void BulkTransfer::load(const std::vector<Chunk>& chunks, Space from, Elements elements,
                        uint32_t ranks, uint32_t barrier) {
  BlockState& own = warp_.block;
  std::vector<std::pair<BlockState*, MemoryBarrier*>> targets;
  for (int rank : EachLane(ranks)) {
    BlockState* const block = block_of_rank(warp_, in_.site, lane_, rank);
    MemoryBarrier* const found =
        block ? find_barrier(warp_, in_.site, lane_, *block, barrier) : nullptr;
    if (found) targets.emplace_back(block, found);
  }
  Traits reading = kUncached;
  for (const auto& [block, target] : targets) {
    if (block == &own) target->sources.push_back(own.global.open_copy()), reading |= kAsync;
  }
  for_each_batch(chunks, [&](const Chunk* batch, Mask lanes, Mask whole, const uint64_t* in_shared,
                             const uint64_t* others) {
    Payload payload;
    for (int lane : EachLane(lanes & ~whole)) {
      for (uint32_t at = 0; at < kChunkBytes; at += elements.bytes) {
        std::memcpy(payload.bytes + lane * kChunkBytes + at, &elements.filler, elements.bytes);
      }
      if (!batch[lane].bytes) continue;
      own.global.load_prefix(access_at(others, lane_bit(lane), kChunkBytes, reading),
                             batch[lane].bytes, payload);
    }
    if (from == Space::Shared) {
      read_shared(others, whole, payload, false);
    } else if (whole) {
      own.global.load(access_at(others, whole, kChunkBytes, reading), payload);
    }
    for (int at = 0; elements.rounds_to_tf32 && at < 4 * lane_count(lanes); ++at) {
      uint32_t& bits = reinterpret_cast<uint32_t*>(payload.bytes)[at];
      if ((bits & 0x7FFFFFFF) < 0x7F800000) bits = (bits + 0xFFF + (bits >> 13 & 1)) & ~0x1FFFu;
    }
    for (const auto& [block, target] : targets) {
      Access write = access_at(in_shared, lanes, kChunkBytes, kAsync);
      write.lanes = own.shared.store(write, payload, block->shared);
      target->copies.emplace_back(write, 0);
    }
  });
  for (const auto& [block, target] : targets) {
    note_bulk_copy(*block, *target, in_.site, warp_.first_thread + lane_);
    count_bytes(*block, *target, -int64_t(chunks.size() * kChunkBytes));
  }
}

void BulkTransfer::store_elements(const Chunk& chunk, const uint8_t* data,
                                  std::optional<Reduction> reduction) {
  const uint32_t size = reduction ? bytes_of(reduction->type) : 1;
  uint64_t addresses[kWarpSize];
  for (int lane = 0; lane < kWarpSize; ++lane) addresses[lane] = chunk.other + lane * size;
  const Access access =
      access_at(addresses, low_bits(chunk.bytes / size), size, reduction ? kStrong : kPlain);
  Payload payload;
  if (reduction) {
    const Reduced operands{*reduction, data};
    return warp_.block.global.update(access, {Reduced::apply, &operands, AtomicUpdate::Other},
                                     payload);
  }
  std::memcpy(payload.bytes, data, chunk.bytes);
  warp_.block.global.store(access, payload);
}

void BulkTransfer::store(const std::vector<Chunk>& chunks, std::optional<Reduction> reduction) {
  for_each_batch(chunks, [&](const Chunk* batch, Mask lanes, Mask whole, const uint64_t* in_shared,
                             const uint64_t* others) {
    Payload payload;
    read_shared(in_shared, lanes, payload, true);
    for (int lane : EachLane(payload.undefined)) {
      if (!(payload.undefined_bytes[lane] & low_bits(batch[lane].bytes))) continue;
      warp_.block.context.report(FindingKind::Uninitialised, in_.site, warp_.first_thread + lane_,
                                 in_shared[lane],
                                 "uninitialised shared memory is copied to global memory");
    }
    if (reduction) whole = 0;
    if (whole) warp_.block.global.store(access_at(others, whole, kChunkBytes, kPlain), payload);
    for (int lane : EachLane(lanes & ~whole)) {
      if (batch[lane].bytes)
        store_elements(batch[lane], payload.bytes + lane * kChunkBytes, reduction);
    }
  });
}

}  // namespace kernelproof::sim::ptx
