#include "sim/machine/global_memory.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "sim/machine/text.h"

// A load or a store is compiled as one function, less what it seldom needs.
#define KP_WHOLE __attribute__((flatten))
#define KP_RARE __attribute__((noinline))

namespace kernelproof::sim {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;
constexpr uint32_t kLocked = ~0u;         // as WriteState::launch
constexpr uint32_t kSeveralBlocks = ~0u;  // as WriteState::writer: see SharedSectors
constexpr uint32_t kNoBlock = ~0u;        // in SharedSectors

}  // namespace

// Counts the different sectors that the lanes of one access touch.
class GlobalMemory::SectorTally {
 public:
  void add(uint64_t sector) {
    if (count_ == 0 || sector > highest_) {
      seen_[count_++] = highest_ = sector;
    } else if (sector != highest_ && !holds(sector)) {
      seen_[count_++] = sector;
    }
  }
  void add(uint64_t address, uint32_t bytes) {
    const uint64_t last = (address + bytes - 1) / kSectorBytes;
    for (uint64_t sector = address / kSectorBytes; sector <= last; ++sector) add(sector);
  }
  uint32_t count() const { return count_; }

 private:
  KP_RARE bool holds(uint64_t sector) const {
    return std::find(seen_, seen_ + count_, sector) != seen_ + count_;
  }

  uint64_t seen_[kMaxLanes];  // an aligned element lies in one sector
  uint64_t highest_ = 0;
  uint32_t count_ = 0;
};

inline uint32_t GlobalMemory::exchange(std::atomic<uint32_t>& word, uint32_t value) const {
  if (block_.launch.is_threaded) return word.exchange(value, std::memory_order_acquire);
  const uint32_t before = word.load(kRelaxed);
  word.store(value, kRelaxed);
  return before;
}

inline uint32_t GlobalMemory::lock(WriteState& state) const {
  for (;;) {
    const uint32_t launch = exchange(state.launch, kLocked);
    if (launch != kLocked) return launch;
    std::this_thread::yield();
  }
}

inline const Allocation* GlobalMemory::locate(uint32_t site, uint64_t address, uint32_t bytes) {
  Window& window = windows_[site % windows_.size()];
  return window.range.holds(address, bytes) ? window.allocation
                                            : move_window(window, address, bytes);
}

KP_RARE const Allocation* GlobalMemory::move_window(Window& window, uint64_t address,
                                                    uint32_t bytes) {
  const Launch& launch = block_.launch;
  const Allocation* allocation = launch.memory.find(address);
  if (!allocation || !launch.memory.reaches(launch.device, *allocation)) return nullptr;
  window = {allocation->allowed_around(address), allocation};
  return window.range.holds(address, bytes) ? allocation : nullptr;
}

KP_RARE void GlobalMemory::reject(const Access& access, int lane, uint32_t bytes,
                                  const char* verb) {
  const uint64_t address = access.address[lane];
  const auto [kind, why] =
      address % access.size
          ? std::pair(FindingKind::Misaligned, text({"is not aligned to ", access.size, " bytes"}))
          : block_.launch.memory.diagnose(block_.launch.device, address, bytes);
  block_.report(kind, access.site, access.first_thread + lane, address,
                text({"a global ", verb, " of ", bytes, " bytes ", why}));
}

// A rejected lane is visited too, as a run without an allocation.
template <class Visit>
void GlobalMemory::for_each_run(const Access& access, Pattern pattern, const char* verb,
                                Visit visit) {
  const uint32_t size = access.size;
  block_.accesses += lane_count(access.lanes);
  for (LaneMask rest = access.lanes; rest;) {
    const int lane = first_lane(rest);
    const uint64_t* address = access.address + lane;
    uint32_t count = 1 + pattern.followers(lane);

    const Allocation* allocation = nullptr;
    if ((address[0] & (size - 1)) == 0) {
      allocation = locate(access.site, address[0], count * size);
      if (!allocation && count > 1) allocation = locate(access.site, address[0], size), count = 1;
    }
    if (!allocation) reject(access, lane, size, verb), count = 1;
    visit(Run{allocation, lane, address[0], count * size});
    rest &= ~low_bits(lane + count);
  }
}

void GlobalMemory::note_read(ReadState& state) {
  const uint32_t launch = block_.launch.id;
  if (state.launch.load(kRelaxed) != launch && exchange(state.launch, launch) != launch) {
    ++block_.counters.distinct_sectors_read;
  }
}

void GlobalMemory::note_strong_read() { block_.polled = block_.acquired = true; }

// Neighbouring lanes that do the same make one range.
KP_RARE void GlobalMemory::note_footprint(const Access& access, uint32_t bytes, Use use,
                                          const Payload* stored) {
  Footprint& footprint = *block_.launch.memory.footprint;
  AddressRange range;
  Use range_use = use;
  for (int lane : EachLane(access.lanes)) {
    const uint64_t address = access.address[lane];
    const Allocation* allocation = locate(access.site, address, bytes);
    if (!allocation) continue;
    const bool same = stored && allocation->is_initialised(address, bytes) &&
                      !std::memcmp(allocation->at(address), stored->bytes + lane * bytes, bytes);
    const Use own = same ? Use::Rewrite : use;
    if (own != range_use || address < range.begin || address > range.end) {
      if (range.end) footprint.add(range_use, range.begin, range.end - range.begin, access.site);
      range = {address, address}, range_use = own;
    }
    range.end = std::max(range.end, address + bytes);
  }
  if (range.end) footprint.add(range_use, range.begin, range.end - range.begin, access.site);
}

KP_RARE void GlobalMemory::mark_undefined(const Access& access, const Run& run, uint64_t sector,
                                          uint32_t bytes, Payload& payload) {
  for (int byte : EachLane(bytes)) {
    const uint32_t offset = sector * kSectorBytes + byte - run.address;
    payload.mark_undefined(run.lane + offset / access.size, 1u << offset % access.size);
  }
}

// Under the lock, a value that another block is publishing is seen whole or not at all.
KP_RARE void GlobalMemory::read_under_locks(const Access& access, const Run& run,
                                            Payload& payload) {
  uint8_t* data = payload.bytes + run.lane * access.size;
  const Allocation& allocation = *run.allocation;
  for_each_sector(run.address, run.bytes, [&](uint64_t sector, uint32_t covered) {
    WriteState& state = allocation.write_state(sector);
    const uint32_t launch = lock(state);
    const uint64_t address = sector * kSectorBytes + first_lane(covered);
    std::memcpy(data + (address - run.address), allocation.at(address), lane_count(covered));
    const uint32_t missing = covered & ~allocation.initialised(sector);
    state.launch.store(launch, std::memory_order_release);
    note_read(allocation.read_state(sector));
    if (missing) mark_undefined(access, run, sector, missing, payload);
  });
}

void GlobalMemory::read(const Access& access, const Run& run, Payload& payload) {
  uint8_t* data = payload.bytes + run.lane * access.size;
  if (!run.allocation) return void(std::memset(data, 0, run.bytes));
  if (access.kind == AccessKind::Strong) return read_under_locks(access, run, payload);
  const Allocation& allocation = *run.allocation;
  for_each_sector(run.address, run.bytes, [&](uint64_t sector, uint32_t covered) {
    const uint32_t missing = covered & ~allocation.initialised(sector);
    if (access.kind != AccessKind::Constant) note_read(allocation.read_state(sector));
    if (missing) mark_undefined(access, run, sector, missing, payload);
  });
  copy_element(data, allocation.at(run.address), run.bytes);
}

// Serves the lanes that are in no run and have nothing to report, and returns them.
LaneMask GlobalMemory::read_lone_lanes(const Access& access, Pattern pattern, Payload& payload,
                                       SectorTally& sectors) {
  LaneMask lanes = access.lanes & ~pattern.follows & ~(pattern.follows >> 1);
  if (!lanes || access.kind != AccessKind::Plain) return 0;
  const uint64_t* const addresses = access.address;
  if (!locate(access.site, addresses[first_lane(lanes)], access.size)) return 0;
  const Window window = windows_[access.site % windows_.size()];
  const Allocation& allocation = *window.allocation;

  with_constant_size(access.size, [&](auto size) {
    uint64_t previous = UINT64_MAX;
    for (int lane : EachLane(lanes)) {
      const uint64_t address = addresses[lane], sector = address / kSectorBytes;
      if (address % size || !window.range.holds(address, size) ||
          (~allocation.initialised(sector) >> address % kSectorBytes & low_bits(size))) {
        lanes &= ~lane_bit(lane);
        continue;
      }
      if (std::exchange(previous, sector) != sector) {
        note_read(allocation.read_state(sector));
        sectors.add(sector);
      }
      std::memcpy(payload.bytes + lane * size, allocation.at(address), size);
    }
  });
  return lanes;
}

KP_WHOLE void GlobalMemory::load(const Access& access, Payload& payload) {
  // A strong load is meant to meet other kernels' stores.
  if (block_.launch.memory.footprint && access.kind != AccessKind::Strong) {
    note_footprint(access, access.size, Use::Read, nullptr);
  }
  // When every lane reads one address, as for a scale or an index, one lane does it for all.
  const int leader = first_lane(access.lanes);
  const Pattern pattern = pattern_of(access);
  Access distinct = access;
  distinct.lanes = lane_bit(leader);
  for (int lane : EachLane(access.lanes & ~pattern.repeats)) {
    if (access.address[lane] == access.address[leader]) continue;
    distinct.lanes = access.lanes;
    break;
  }

  SectorTally sectors;
  Access rest = distinct;
  rest.lanes &= ~read_lone_lanes(distinct, pattern, payload, sectors);
  for_each_run(rest, pattern, "read", [&](const Run& run) {
    read(rest, run, payload);
    if (run.allocation) sectors.add(run.address, run.bytes);
  });
  block_.accesses += lane_count(access.lanes & ~rest.lanes);
  if (const LaneMask others = access.lanes & ~distinct.lanes) {
    with_constant_size(access.size, [&](auto size) {
      for (int lane : EachLane(others)) {
        std::memcpy(payload.bytes + lane * size, payload.bytes + leader * size, size);
      }
    });
    const uint32_t undefined = payload.undefined_in(leader);
    for (int lane : EachLane(undefined ? others : 0)) payload.mark_undefined(lane, undefined);
  }

  if (access.kind == AccessKind::Constant) return;
  access.kind == AccessKind::Strong ? note_strong_read() : void(block_.progressed = true);
  SiteCounters& count = block_.counters.sites[access.site];
  count.sectors_read += sectors.count();
  count.global_loads += lane_count(access.lanes);
  count.width = access.size;
}

void GlobalMemory::load_prefix(const Access& access, uint32_t bytes, Payload& payload) {
  const int lane = first_lane(access.lanes);
  const uint64_t address = access.address[lane];
  const Allocation* allocation =
      address % access.size ? nullptr : locate(access.site, address, bytes);
  if (!allocation) reject(access, lane, bytes, "read");
  if (block_.launch.memory.footprint) note_footprint(access, bytes, Use::Read, nullptr);
  read(access, {allocation, lane, address, bytes}, payload);

  SiteCounters& count = block_.counters.sites[access.site];
  count.sectors_read += allocation != nullptr;
  count.global_loads += 1;
  count.width = access.size;
}

void GlobalMemory::begin_write(WriteState& state) {
  if (lock(state) == block_.launch.id) return;
  ++block_.counters.distinct_sectors_written;
  state.written = 0;
}

void GlobalMemory::end_write(const Run& run, uint64_t sector, uint32_t covered) {
  const Allocation& allocation = *run.allocation;
  const uint32_t now = covered == kWholeSector ? covered : allocation.initialised(sector) | covered;
  allocation.read_state(sector).initialised.store(now, kRelaxed);
  allocation.write_state(sector).launch.store(block_.launch.id, std::memory_order_release);
}

KP_RARE void GlobalMemory::check_other_writers(const Access& access, const Run& run,
                                               uint64_t sector, uint32_t covered,
                                               const uint8_t* data) {
  Launch& launch = block_.launch;
  WriteState& state = run.allocation->write_state(sector);
  const std::lock_guard guard(launch.shared_sectors.mutex);
  SharedSectors::Writers& writers = launch.shared_sectors.writers[sector];
  if (state.writer != kSeveralBlocks) {
    writers.fill(kNoBlock);
    for (int byte : EachLane(state.written)) writers[byte] = state.writer;
    state.writer = kSeveralBlocks;
  }

  // A block that takes over from another, through a fence and a flag, may overwrite its results.
  bool excused = block_.acquired && launch.released.load(kRelaxed);
  const uint32_t self = block_.index;
  for (int byte : EachLane(covered)) {
    const uint64_t address = sector * kSectorBytes + byte, offset = address - run.address;
    const uint32_t other = std::exchange(writers[byte], self);
    if (excused || other == kNoBlock || other == self) continue;
    if (*run.allocation->at(address) == data[offset]) {
      writers[byte] = other;  // equal writes are no conflict, but a later, different one is
      continue;
    }
    const Dim3 at = launch.shape.grid.at(other);
    block_.report(FindingKind::WriteConflict, access.site,
                  access.first_thread + run.lane + offset / access.size,
                  address - offset % access.size,
                  text({"a global write of ", access.size, " bytes changes what block (", at.x,
                        ", ", at.y, ", ", at.z, ") wrote in the same launch"}));
    excused = true;
  }
}

void GlobalMemory::write(const Access& access, const Run& run, const uint8_t* data) {
  const uint32_t self = block_.index;
  for_each_sector(run.address, run.bytes, [&](uint64_t sector, uint32_t covered) {
    WriteState& state = run.allocation->write_state(sector);
    begin_write(state);
    if (access.kind != AccessKind::Strong) {
      if (!state.written) state.writer = self;
      if (state.writer != self) check_other_writers(access, run, sector, covered, data);
      state.written |= covered;
    }
    const uint64_t address = sector * kSectorBytes + first_lane(covered);
    const uint8_t* from = data + (address - run.address);
    if (covered == kWholeSector) {
      std::memcpy(run.allocation->at(address), from, kSectorBytes);
    } else {
      copy_element(run.allocation->at(address), from, lane_count(covered));
    }
    end_write(run, sector, covered);
  });
}

KP_WHOLE void GlobalMemory::store(const Access& access, const Payload& payload) {
  if (block_.launch.memory.footprint) {
    const bool strong = access.kind == AccessKind::Strong;
    note_footprint(access, access.size, strong ? Use::Atomic : Use::Write, &payload);
  }
  SectorTally sectors;
  for_each_run(access, pattern_of(access), "write", [&](const Run& run) {
    if (!run.allocation) return;
    write(access, run, payload.bytes + run.lane * access.size);
    sectors.add(run.address, run.bytes);
  });
  block_.progressed = true;
  SiteCounters& count = block_.counters.sites[access.site];
  count.sectors_written += sectors.count();
  count.global_stores += lane_count(access.lanes);
  count.width = access.size;
}

void GlobalMemory::update(const Access& access, const AtomicUpdate& update, Payload& previous) {
  const uint32_t size = access.size;
  if (block_.launch.memory.footprint) note_footprint(access, size, Use::Atomic, nullptr);
  SectorTally sectors;
  for_each_run(access, pattern_of(access), "atomic", [&](const Run& run) {
    if (!run.allocation) return void(std::memset(previous.bytes + run.lane * size, 0, size));
    sectors.add(run.address, run.bytes);
    for (int lane = run.lane; lane < run.lane + int(run.bytes / size); ++lane) {
      const uint64_t address = access.address[lane], sector = address / kSectorBytes;
      uint8_t *memory = run.allocation->at(address), *old = previous.bytes + lane * size;
      begin_write(run.allocation->write_state(sector));
      const uint32_t missing =
          ~run.allocation->initialised(sector) >> address % kSectorBytes & low_bits(size);
      copy_element(old, memory, size);
      update.apply(update.operands, lane, memory);
      block_.progressed |= std::memcmp(old, memory, size) != 0;
      end_write(run, sector, low_bits(size) << address % kSectorBytes);
      note_read(run.allocation->read_state(sector));

      if (missing && update.overwrites) previous.mark_undefined(lane, missing);
      if (missing && !update.overwrites) {
        block_.report(FindingKind::Uninitialised, access.site, access.first_thread + lane, address,
                      "an atomic updates global memory that nothing has written");
      }
    }
  });
  note_strong_read();
  SiteCounters& count = block_.counters.sites[access.site];
  count.sectors_read += sectors.count();
  count.sectors_written += sectors.count();
  count.global_stores += lane_count(access.lanes);
  count.width = size;
}

}  // namespace kernelproof::sim
