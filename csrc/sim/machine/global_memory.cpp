#include "sim/machine/global_memory.h"

#include "sim/machine/bounds.h"

// Kept out of the loops of loads and stores, which seldom need it.
#define KP_RARE __attribute__((noinline))

namespace kernelproof::sim {
namespace {

KP_RARE uint32_t count_sectors(const Shape& shape, uint64_t base) {
  uint64_t seen[kMaxLanes], highest = 0;  // an aligned element lies in one sector
  uint32_t count = 0;
  for (const Run& run : shape.runs()) {
    for_each_sector(base + run.offset, run.bytes(shape.size), [&](uint64_t sector, uint32_t) {
      if (sector > highest || std::find(seen, seen + count, sector) == seen + count) {
        seen[count++] = sector, highest = std::max(highest, sector);
      }
    });
  }
  return count;
}

uint64_t zone_of(const Allocation& allocation) { return uint64_t{1} << allocation.serial % 64; }

using HalfSector = uint64_t __attribute__((vector_size(16), aligned(1)));

// Whether the two have an equal element in some place. It may say so wrongly of the widest.
KP_INLINE inline bool have_an_equal(const uint8_t* one, const uint8_t* other, uint32_t bytes,
                                    uint32_t size) {
  // Whether an element of a word is zero shows in the borrow out of it.
  const uint64_t ones = size == 1   ? 0x0101010101010101
                        : size == 2 ? 0x0001000100010001
                        : size == 4 ? 0x0000000100000001
                                    : 1;
  HalfSector zeros{};
  for (uint32_t at = 0; at < bytes; at += sizeof zeros) {
    const HalfSector differing = *reinterpret_cast<const HalfSector*>(one + at) ^
                                 *reinterpret_cast<const HalfSector*>(other + at);
    zeros |= (differing - ones) & ~differing;
  }
  return (zeros[0] | zeros[1]) & ones << (8 * std::min(size, 8u) - 1);
}

// The next warp tends to use what follows.
KP_INLINE inline void prefetch_beyond(const Placed& placed, const Allocation& allocation) {
  constexpr uint64_t kLine = 64, kMostBytes = 512;
  const uint64_t span = placed.shape.span, next = placed.base + span;
  if (span > kMostBytes) return;
  for (uint64_t at = 0; at < span; at += kLine) __builtin_prefetch(allocation.at(next + at));
  __builtin_prefetch(&allocation.cells()[next / kSectorBytes]);
  __builtin_prefetch(&allocation.cells()[next / kSectorBytes] + 8);
}

Part first_part_of(const Run& run, uint64_t base, uint32_t size, bool is_silent) {
  return {(base + run.offset) / kSectorBytes,        kWholeSector, uint8_t(run.lane),
          uint8_t(kSectorBytes >> first_lane(size)), true,         is_silent};
}

// Copies the part's elements, and returns which of them were there already. Only the sector's
// `known` bytes count.
KP_INLINE inline LaneMask overwrite(uint8_t* place, const uint8_t* data, Part part, uint32_t size,
                                    uint32_t known) {
  if (part.bytes == kWholeSector) {
    if (!known || !have_an_equal(place, data, kSectorBytes, size)) {
      return std::memcpy(place, data, kSectorBytes), 0;
    }
    if (known == kWholeSector && !std::memcmp(place, data, kSectorBytes))
      return low_bits(part.count);
  }
  LaneMask same = 0;
  known >>= first_lane(part.bytes);
  with_constant_size(size, [&](auto size) {
    for (uint32_t index = 0; index < part.count; ++index) {
      const uint32_t at = index * size;
      const bool is_known = !(~known >> at & low_bits(size));
      same |= LaneMask{is_known && !std::memcmp(place + at, data + at, size)} << index;
      std::memcpy(place + at, data + at, size);
    }
  });
  return same;
}

uint64_t start_of(Part part) { return part.sector * kSectorBytes + first_lane(part.bytes); }

}  // namespace

inline const Allocation* GlobalMemory::locate(uint32_t site, uint64_t address, uint64_t bytes) {
  Window& window = windows_[site % windows_.size()];
  return window.range.holds(address, bytes) ? window.allocation
                                            : move_window(window, address, bytes);
}

inline const Allocation& GlobalMemory::in_use(const Allocation& allocation, const Placed& placed) {
  Rehearsal* const rehearsal = block_.launch.rehearsal;
  return __builtin_expect(!rehearsal, true) ? allocation : rehearsal->copy_of(allocation, placed);
}

KP_RARE const Allocation* GlobalMemory::move_window(Window& window, uint64_t address,
                                                    uint64_t bytes) {
  if (window.range.holds(address, 1)) return nullptr;
  const Launch& launch = block_.launch;
  const Allocation* allocation = launch.memory.find(address);
  if (!allocation || !launch.memory.reaches(launch.device, *allocation)) return nullptr;
  window = {allocation->allowed_around(address), allocation};
  return window.range.holds(address, bytes) ? allocation : nullptr;
}

KP_RARE void GlobalMemory::reject(const Access& access, int lane, uint32_t bytes, Traits traits) {
  const uint64_t address = access.address[lane];
  const auto [kind, why] =
      address % access.size
          ? std::pair(FindingKind::Misaligned, text({"is not aligned to ", access.size, " bytes"}))
          : block_.launch.memory.diagnose(block_.launch.device, address, bytes);
  const char* noun = traits & kUpdates ? "atomic" : traits & kWrites ? "write" : "read";
  block_.report(kind, access.site, access.thread_of(lane), address,
                text({"a global ", noun, " of ", bytes, " bytes ", why}));
}

KP_RARE LaneMask GlobalMemory::find_owners(const Access& access, Traits traits,
                                           const Allocation** owners) {
  LaneMask rejected = 0;
  for (int lane : EachLane(access.lanes)) {
    const uint64_t address = access.address[lane];
    owners[lane] =
        address & (access.size - 1) ? nullptr : locate(access.site, address, access.size);
    if (!owners[lane]) reject(access, lane, access.size, traits), rejected |= lane_bit(lane);
  }
  return rejected;
}

template <class Visit>
inline LaneMask GlobalMemory::for_each_allocation(const Access& access, Traits traits,
                                                  Visit visit) {
  Shape* shape = &block_.shapes.of(access, false);
  block_.accesses += shape->lane_total;
  Access own = access;
  const Allocation *owners[kMaxLanes], *owner = nullptr;
  if (shape->is_aligned(own.base()))
    owner = locate(own.site, own.base() + shape->lowest, shape->span);
  const bool is_whole = owner;
  const LaneMask rejected = is_whole ? 0 : find_owners(access, traits, owners);
  for (LaneMask rest = access.lanes & ~rejected; rest; rest &= ~own.lanes) {
    if (!is_whole) {
      owner = owners[first_lane(rest)], own.lanes = 0;
      for (int lane : EachLane(rest)) own.lanes |= LaneMask{owners[lane] == owner} << lane;
      shape = &block_.shapes.of(own, false);
    }
    Placed placed{own, *shape, own.base(), zone_of(*owner), with_width(traits, own.size)};
    std::atomic<uint64_t>& written = block_.launch.written_zones;
    if (traits & kWrites && ~written.load(std::memory_order_relaxed) & placed.zones) {
      written |= placed.zones;
    }
    visit(placed, in_use(*owner, placed));
    note_footprints(placed);
  }
  return rejected;
}

inline void GlobalMemory::note_footprints(const Placed& placed) {
  const Launch& launch = block_.launch;
  if (launch.memory.footprint) note_footprint(placed, *launch.memory.footprint);
  if (launch.early_footprint && !block_.has_awaited_grid)
    note_footprint(placed, *launch.early_footprint);
}

KP_RARE void GlobalMemory::note_footprint(const Placed& placed, Footprint& footprint) {
  if (placed.repeats || (footprint.is_for_the_host && is_device_address(placed.base))) return;
  const uint32_t size = placed.access.size, site = placed.access.site;
  const Traits traits = placed.traits & ~(kConstant | kBulk);
  // An atomic that is only there to change memory might have done so in another order.
  Traits unchanged = is_plain_write(traits) ? traits | kSilent : traits;
  if (traits & kUpdates && traits & kObserves) unchanged &= ~kWrites;
  for (Run rest : placed.shape.runs()) {
    while (rest.count) {
      const bool is_silent = placed.silent >> rest.lane & 1;
      const LaneMask others = (is_silent ? ~placed.silent : placed.silent) >> rest.lane;
      Run run = rest;
      if (others) run.count = std::min<uint32_t>(rest.count, first_lane(others));
      const bool signals = traits & kStrong && traits & kWrites && !is_silent;
      const Footprint::Part part{is_silent ? unchanged : traits, signals, site};
      footprint.add(part, placed.base + run.offset, run.bytes(size));
      if (footprint.detail == Footprint::Detail::Stamped) stamp(placed, run, part, footprint);
      rest.offset += run.spread * run.count * size, rest.lane += run.count, rest.count -= run.count;
    }
  }
}

// One stamp for each stretch of the run's lanes that know the same.
void GlobalMemory::stamp(const Placed& placed, Run run, Footprint::Part part,
                         Footprint& footprint) {
  const Access& access = placed.access;
  const uint8_t warp = ordering_.warp_of(access.first_thread);
  const uint8_t issuer = access.first_thread % block_.launch.model.warp_size;
  ordering_.for_each_hearsay(warp, access.site, [&](LaneMask alike, const Hearsay& knows) {
    const auto add = [&](uint64_t begin, uint16_t bytes, uint8_t lane, uint8_t lanes) {
      footprint.stamp(part, {begin, uint32_t(block_.index), ordering_.now(), bytes, warp, lane,
                             lanes, bool(run.spread), ordering_.has_barrier_after(knows), knows});
    };
    const uint64_t begin = placed.base + run.offset;
    if (access.traits & kBulk) {
      return alike >> issuer & 1 ? add(begin, run.bytes(access.size), issuer, 1) : void();
    }
    for (LaneMask rest = alike >> run.lane & low_bits(run.count); rest;) {
      const int first = first_lane(rest), lanes = lane_count(rest & ~(rest + lane_bit(first)));
      add(begin + run.spread * first * access.size, access.size, run.lane + first, lanes);
      rest &= ~low_bits(first + lanes);
    }
  });
}

inline SiteCounters& GlobalMemory::count(const Placed& placed, bool reads, bool writes) {
  const uint32_t sectors = placed.shape.sectors.at(
      placed.base % kSectorBytes, [&] { return count_sectors(placed.shape, placed.base); });
  SiteCounters& counters = block_.counters.sites[placed.access.site];
  counters.sectors_read += reads * sectors, counters.sectors_written += writes * sectors;
  (writes ? counters.global_stores : counters.global_loads) += placed.shape.lane_total;
  counters.width = placed.access.size;
  return counters;
}

KP_RARE void GlobalMemory::mark_undefined(const Access& access, const Allocation& allocation,
                                          Payload& payload) {
  for (int lane : EachLane(access.lanes)) {
    const uint64_t address = access.address[lane];
    payload.mark_undefined(
        lane, ~allocation.initialised(address / kSectorBytes) >> address % kSectorBytes &
                  low_bits(access.size));
  }
}

inline void GlobalMemory::remember_reads(const Placed& placed, const Allocation& allocation,
                                         bool only_silent) {
  const uint64_t marks = placed.traits & kConstant ? 0 : GridHistory::kRead;
  GridHistory::Pass pass(across_blocks_, placed);
  SectorCell* const cells = allocation.cells();
  const uint32_t size = placed.access.size;
  for (const Run *next = placed.shape.runs().begin(), *end = placed.shape.runs().end();
       next != end;) {
    const Run run = *next;
    const uint64_t address = placed.base + run.offset;
    if (!only_silent && address % kSectorBytes + run.bytes(size) <= kSectorBytes) {
      SectorCell& cell = cells[address / kSectorBytes];
      const uint64_t seen = cell.load(std::memory_order_relaxed);
      pass.add(
          cell,
          {address / kSectorBytes, uint32_t(low_bits(run.bytes(size)) << address % kSectorBytes),
           uint8_t(run.lane), uint8_t(run.count), bool(run.spread), false},
          marks);
      next = pass.add_alike(cells, next, end, placed.base, seen);
      continue;
    }
    ++next;
    if (!only_silent && is_regular(run, placed.base, size, 0)) {
      pass.add_whole(cells, first_part_of(run, placed.base, size, false),
                     run.count * size / kSectorBytes, marks);
      continue;
    }
    for_each_part(run, placed.base, size, placed.silent, false, [&](Part part) KP_INLINE {
      if (!only_silent || part.silent) pass.add(cells[part.sector], part, marks);
    });
  }
  within_block_.add(placed);
}

inline void GlobalMemory::read(const Placed& placed, const Allocation& allocation,
                               Payload& payload) {
  const uint8_t* const base = allocation.at(placed.base);
  __builtin_prefetch(&allocation.cells()[placed.base / kSectorBytes]);
  __builtin_prefetch(&allocation.cells()[placed.base / kSectorBytes] + 8);
  prefetch_beyond(placed, allocation);
  with_constant_size(placed.access.size, [&](auto size) {
    for (const Run& run : placed.shape.runs()) fetch(run, base, size, payload);
  });
  if (!allocation.is_all_initialised()) {
    uint32_t missing = 0;
    for (const Run& run : placed.shape.runs()) {
      for_each_sector(placed.base + run.offset, run.bytes(placed.access.size),
                      [&](uint64_t sector, uint32_t covered) {
                        missing |= covered & ~allocation.initialised(sector);
                      });
    }
    if (missing) mark_undefined(placed.access, allocation, payload);
  }
  remember_reads(placed, allocation, false);
  const Launch& launch = block_.launch;
  if (launch.written_zones.load(std::memory_order_relaxed) & placed.zones &&
      launch.listing.sites[placed.access.site].is_cached_for_good) {
    across_blocks_.check_unchanged(placed, allocation.cells());
  }
}

// Under the lock, a value that another block is publishing is seen whole or not at all.
KP_RARE void GlobalMemory::read_strongly(Placed& placed, const Allocation& allocation,
                                         Payload& payload) {
  const Access& access = placed.access;
  Access one = access;
  GridHistory::Pass pass(across_blocks_, placed);
  for (int lane : EachLane(access.lanes)) {
    SectorCell& cell = allocation.cells()[access.address[lane] / kSectorBytes];
    const uint64_t state = pass.lock(cell);
    copy_element(payload.bytes + lane * access.size, allocation.at(access.address[lane]),
                 access.size);
    one.lanes = lane_bit(lane);
    mark_undefined(one, allocation, payload);
    pass.unlock(cell, state, state);
  }
  placed.repeats = ordering_.repeats_poll(access, payload);
  if (!placed.repeats) remember_reads(placed, allocation, false);
  ordering_.read_flags(access, false);
  block_.polled_afar = true;
}

void GlobalMemory::load(const Access& access, Payload& payload) {
  const Traits traits = block_.launch.traits_of_read(access) & ~kAsync;
  const LaneMask rejected =
      for_each_allocation(access, traits, [&](Placed& placed, const Allocation& allocation) {
        if (access.traits & kAsync) sources_.add(placed);
        access.traits& kStrong ? read_strongly(placed, allocation, payload)
                               : read(placed, allocation, payload);
        if (!(traits & kConstant)) count(placed, true, false);
      });
  if (rejected) zero_lanes(payload, rejected, access.size);
  if (!(traits & kConstant)) (access.traits & kStrong ? block_.polled : block_.progressed) = true;
}

void GlobalMemory::load_prefix(const Access& access, uint32_t bytes, Payload& payload) {
  const int lane = first_lane(access.lanes);
  const uint64_t address = access.address[lane];
  const Allocation* allocation =
      address % access.size ? nullptr : locate(access.site, address, bytes);
  if (!allocation) return reject(access, lane, bytes, access.traits);

  Access prefix = access;
  prefix.size = bytes;
  Shape shape;
  shape.take(prefix);
  const Placed placed{prefix, shape, address, zone_of(*allocation),
                      Traits(access.traits & ~kAsync)};
  if (access.traits & kAsync) sources_.add(placed);
  allocation = &in_use(*allocation, placed);
  std::memcpy(payload.bytes + lane * access.size, allocation->at(address), bytes);
  mark_undefined(prefix, *allocation, payload);
  remember_reads(placed, *allocation, false);
  note_footprints(placed);
  count(placed, true, false).width = access.size;
}

void GlobalMemory::read_again(const Access& access) {
  for_each_allocation(access, access.traits,
                      [&](const Placed& placed, const Allocation& allocation) {
                        remember_reads(placed, allocation, false);
                      });
}

// To other blocks, and other tasks, it reads once more as it lands.
void GlobalMemory::land_copy(uint64_t copy, LaneMask lanes, Agent copier) {
  sources_.land(copy, lanes, copier, [&](const Access& access) {
    if (!copier && !(access.size & (access.size - 1))) read_again(access);
  });
}

inline void GlobalMemory::write(Placed& placed, const Allocation& allocation,
                                const Payload& payload) {
  const uint32_t size = placed.access.size;
  GridHistory::Pass pass(across_blocks_, placed);
  SectorCell* const cells = allocation.cells();
  uint8_t* const memory = allocation.at(0);
  const bool is_all_initialised = allocation.is_all_initialised();
  LaneMask all_silent = 0;
  prefetch_beyond(placed, allocation);
  for (const Run& run : placed.shape.runs()) {
    if (!pass.is_threaded() && is_regular(run, placed.base, size, 0)) {
      const uint64_t address = placed.base + run.offset;
      const uint8_t* const data = payload.bytes + run.lane * size;
      const uint32_t bytes = run.count * size, sectors = bytes / kSectorBytes;
      const bool changes_all = !have_an_equal(memory + address, data, bytes, size);
      if (changes_all || (allocation.is_initialised(address, bytes) &&
                          !std::memcmp(memory + address, data, bytes))) {
        const Part first = first_part_of(run, placed.base, size, !changes_all);
        if (changes_all) copy_run(memory + address, data, bytes);
        if (!changes_all) all_silent |= low_bits(run.count) << run.lane;
        for (uint32_t at = 0; !is_all_initialised && at < sectors; ++at) {
          allocation.note_stored(first.sector + at, kWholeSector);
        }
        pass.add_whole(cells, first, sectors, GridHistory::kWritten);
        continue;
      }
    }
    for_each_part(run, placed.base, size, 0, true, [&](Part part) KP_INLINE {
      SectorCell& cell = cells[part.sector];
      const uint64_t before = pass.lock(cell), address = start_of(part);
      const uint32_t known =
          is_all_initialised ? kWholeSector : allocation.initialised(part.sector);
      const LaneMask silent =
          overwrite(memory + address, payload.bytes + part.lane * size, part, size, known);
      if (part.bytes & ~known) allocation.note_stored(part.sector, known | part.bytes);
      all_silent |= silent << part.lane;

      uint64_t after = before | GridHistory::kWritten;
      if (!silent || silent == low_bits(part.count)) {
        part.silent = silent;
        after = pass.extended(after, part);
      } else {
        for_each_part({0, part.lane, part.count, 1}, address, size, all_silent, true,
                      [&](Part alike) KP_INLINE { after = pass.extended(after, alike); });
      }
      pass.unlock(cell, before, after);
    });
  }
  placed.silent = all_silent;
  sources_.check(placed);
  within_block_.add(placed);
}

void GlobalMemory::store(const Access& access, const Payload& payload) {
  idle_reads_.note_store(access);
  for_each_allocation(access, access.traits | kWrites,
                      [&](Placed& placed, const Allocation& allocation) {
                        write(placed, allocation, payload);
                        count(placed, false, true);
                        if (access.traits & kStrong) {
                          ordering_.set_flags(placed.access, placed.setting_lanes(), true, false);
                        }
                      });
  block_.progressed = true;
}

void GlobalMemory::apply(Placed& placed, const Allocation& allocation, const AtomicUpdate& update,
                         Payload& previous, NarrowSwaps& narrow) {
  const Access& access = placed.access;
  const uint32_t size = access.size;
  GridHistory::Pass pass(across_blocks_, placed);
  // Of several such atomics, the order decides which one makes the change. So each counts as doing
  // it.
  const bool may_come_first = !(access.traits & kObserves) && update.kind != AtomicUpdate::Other &&
                              update.kind != AtomicUpdate::Compare;
  for (int lane : block_.launch.in_turn(access.lanes)) {
    const uint64_t address = access.address[lane], sector = address / kSectorBytes;
    const uint32_t bytes = low_bits(size) << address % kSectorBytes;
    uint8_t *memory = allocation.at(address), *old = previous.bytes + lane * size;
    SectorCell& cell = allocation.cells()[sector];
    const uint64_t before = pass.lock(cell);
    const uint32_t known = allocation.initialised(sector);
    const uint32_t missing = (bytes & ~known) >> address % kSectorBytes;
    copy_element(old, memory, size);
    update.apply(update.operands, lane, memory);
    if (missing) allocation.note_stored(sector, known | bytes);
    uint64_t after = before | GridHistory::kRead | GridHistory::kWritten;
    if (missing || std::memcmp(old, memory, size)) {
      after = pass.extended(after, {sector, narrow.note(lane, old, memory), uint8_t(lane), 1});
    } else {
      placed.silent |= lane_bit(lane);
      if (may_come_first) after = pass.extended(after, {sector, bytes, uint8_t(lane), 1});
    }
    pass.unlock(cell, before, after);

    if (missing && update.kind == AtomicUpdate::Swap) previous.mark_undefined(lane, missing);
    if (missing && update.kind != AtomicUpdate::Swap) {
      block_.report(FindingKind::Uninitialised, access.site, access.thread_of(lane), address,
                    "an atomic updates global memory that nothing has written");
    }
  }
}

void GlobalMemory::update(const Access& access, const AtomicUpdate& update, Payload& previous) {
  const LaneMask rejected = for_each_allocation(
      access, traits_of(access, update), [&](Placed& placed, const Allocation& allocation) {
        const Access& own = placed.access;
        NarrowSwaps narrow(own, update);
        apply(placed, allocation, update, previous, narrow);
        const LaneMask changed = own.lanes & ~placed.silent, setting = placed.setting_lanes(update);
        if (changed) block_.progressed = true, ordering_.note_change(own);
        sources_.check(placed);
        narrow.split(placed, [&](const Placed& part) { within_block_.add(part); });
        placed.repeats = !changed && ordering_.repeats_poll(own, previous);
        if (!placed.repeats) remember_reads(placed, allocation, true);
        ordering_.set_flags(own, setting, false, false);
        ordering_.read_flags(own, false);
        narrow.split(placed, [&](const Placed& part) { note_footprints(part); });
        count(placed, true, true);
      });
  zero_lanes(previous, rejected, access.size);
  block_.polled = block_.polled_afar = true;
}

}  // namespace kernelproof::sim
