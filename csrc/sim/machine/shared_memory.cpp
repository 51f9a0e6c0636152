#include "sim/machine/shared_memory.h"

#include <utility>

#include "sim/machine/bank_conflicts.h"
#include "sim/machine/bit_cast.h"
#include "sim/machine/bounds.h"
#include "sim/machine/races/narrow_swaps.h"
#include "sim/machine/races/race_report.h"

namespace kernelproof::sim {
namespace {

constexpr uint32_t kChunk = kMaxAccessBytes, kWord = 4;

uint32_t bytes_in_chunk(uint64_t address, uint32_t size) {
  return ((1u << size) - 1) << address % kChunk;
}

}  // namespace

SharedMemory::SharedMemory(BlockContext& block, Ordering& ordering,
                           std::vector<AddressRange> variables)
    : block_(block),
      ordering_(ordering),
      variables_(std::move(variables)),
      size_(variables_.empty() ? 0 : variables_.back().end),
      zone_shift_(32 - __builtin_clz((std::max(size_, 1u) - 1) / 64 | 1)),
      bytes_(size_),
      flaws_(size_ / kChunk + 1),
      history_(block, ordering, FindingKind::SharedRace),
      cells_(block.launch.shape.cluster.volume() > 1 ? size_ / kSectorBytes + 1 : 0) {
  if (block.launch.habits.reads_asynchronously) async_readers_.emplace(block, ordering, size_);
  if (!cells_.empty()) across_blocks_.emplace(block, ordering, FindingKind::SharedRace);
}

void SharedMemory::begin_block() {
  std::fill(flaws_.begin(), flaws_.end(), Flaws{0xFFFF, 0});
  for (SectorCell& cell : cells_) cell.store(0, std::memory_order_relaxed);
  if (async_readers_) async_readers_->begin_block();
}

void SharedMemory::end_block() {
  if (visits_.empty()) return;
  ordering_.sync_block();
  const Touch exit{{}, 1, uint32_t(block_.index), ordering_.now(), 0, kWrites};
  for (const auto& [who, visit] : std::exchange(visits_, {})) {
    if (ordering_.precedes(visit, 1, exit, false)) continue;
    block_.launch.report(FindingKind::SharedRace, visit.site, visit.block, visit.thread, {},
                         "the thread uses the shared memory of a block that may have exited: a "
                         "barrier of the cluster before that block's end is missing");
  }
}

void SharedMemory::assume_defined(AddressRange range) {
  for (uint64_t at = range.begin; at < range.end; at += kChunk) flaws_[at / kChunk] = {};
}

inline SharedMemory::Flaws SharedMemory::flaws_at(uint64_t address, uint32_t size) const {
  const uint32_t both = bit_cast<uint32_t>(flaws_[address / kChunk]);
  return bit_cast<Flaws>(both >> address % kChunk & ((1u << size) - 1) * 0x10001);
}

inline void SharedMemory::set_undefined(uint64_t address, uint32_t size, uint32_t which) {
  uint16_t& undefined = flaws_[address / kChunk].undefined;
  undefined = (undefined & ~bytes_in_chunk(address, size)) | which << address % kChunk;
}

const AddressRange& SharedMemory::variable_near(uint64_t address) const {
  const AddressRange* variable = &variables_.back();
  while (variable != variables_.data() && address + kMaxAccessBytes < variable->begin) --variable;
  return *variable;
}

Access SharedMemory::within_variables(Access access, const char* what) const {
  const AddressRange* variable = variables_.data();
  for (int lane : EachLane(access.lanes)) {
    const uint64_t address = access.address[lane];
    if (variable->holds(address, access.size)) continue;
    variable = &variable_near(address);
    if (variable->holds(address, access.size)) continue;
    access.lanes &= ~lane_bit(lane);
    const bool before = address < variable->begin;
    block_.report(FindingKind::OutOfBounds, access.site, access.thread_of(lane), address,
                  text({"a ", what, " of ", access.size, " bytes is ", before ? "" : "at offset ",
                        before ? variable->begin - address : address - variable->begin,
                        before ? " bytes before" : " of", " a variable of ",
                        variable->end - variable->begin, " bytes"}));
  }
  return access;
}

inline std::pair<const Access&, Shape*> SharedMemory::admit(const Access& access,
                                                            const char* what) {
  if (!access.lanes) return {access, nullptr};
  const Access* valid = &access;
  Shape* shape = &block_.shapes.of(access, true);
  block_.accesses += shape->lane_total;
  const uint64_t lowest = access.base() + shape->lowest;
  if (!size_ || !shape->is_aligned(access.base()) ||
      !variable_near(lowest).holds(lowest, shape->span)) {
    const bool has_gaps = variables_.size() > 1;
    trimmed_ =
        within_bounds(block_, has_gaps ? within_variables(access, what) : access, size_, what);
    if (!trimmed_.lanes) return {trimmed_, nullptr};
    valid = &trimmed_, shape = &block_.shapes.of(trimmed_, true);
  }
  block_.counters.sites[access.site].bank_conflicts +=
      shape->bank_conflicts.at(valid->base() % kWord, [&] {
        return count_bank_conflicts(*valid, shape->pattern, block_.launch.model.shared_banks);
      });
  return {*valid, shape};
}

inline Placed SharedMemory::place(const Access& access, Shape& shape, Traits traits) const {
  const uint64_t base = access.base(), lowest = base + shape.lowest;
  const uint64_t last = uint64_t{2} << ((lowest + shape.span - 1) >> zone_shift_);
  return {access, shape, base, last - (uint64_t{1} << (lowest >> zone_shift_)),
          with_width(traits, access.size)};
}

inline void SharedMemory::remember(Placed placed, SharedMemory& owner, Agent copier) {
  if (across_blocks_) remember_in_cluster(placed, owner);
  if (placed.phase == Placed::Whole) return history_.add(placed);
  placed.phase == Placed::Start ? history_.start_copy(placed) : history_.land_copy(placed, copier);
}

// Moves `placed` to where the block's own history keeps the other block's memory.
void SharedMemory::remember_in_cluster(Placed& placed, SharedMemory& owner) {
  const Access& access = placed.access;
  GridHistory::Pass pass(*across_blocks_, placed);
  for (const Run& run : placed.shape.runs()) {
    for_each_part(run, placed.base, access.size, placed.silent, false,
                  [&](Part part) { pass.add(owner.cells_[part.sector], part, 0); });
  }
  if (&owner == this) return;
  placed.base += (owner.block_.index + 1) << 32;
  for (int lane : EachLane(placed.phase == Placed::Whole ? access.lanes : 0)) {
    const uint16_t thread = access.thread_of(lane);
    owner.visits_[{block_.index, thread}] = {
        {}, 1, uint32_t(block_.index), ordering_.now(), access.site, kWrites, thread};
  }
}

// To the cluster, it is a flag like one in global memory, at an address that no allocation has.
template <class Use>
void SharedMemory::use_as_flag(Access access, const SharedMemory& owner, Use use) {
  if (&owner == this) use(access, true);
  if (!across_blocks_) return;
  uint64_t addresses[kMaxLanes];
  for (int lane : EachLane(access.lanes)) {
    addresses[lane] = uint64_t{1} << 63 | owner.block_.index << 20 | access.address[lane];
  }
  access.address = addresses;
  use(access, false);
}

void SharedMemory::report_in_flight(const Access& access, int lane, const char* noun,
                                    const SharedMemory& owner) {
  const uint64_t address = access.address[lane];
  const Copy copy =
      owner.copies_[(address + first_lane(owner.flaws_at(address, access.size).in_flight)) / kWord];
  block_.report(
      FindingKind::AsyncCopyNotAwaited, access.site, access.thread_of(lane), address,
      text({"a shared ", noun, " of ", access.size, " bytes comes before ",
            thread_name(block_.launch, copy.thread), " has waited for its asynchronous copy at ",
            block_.launch.listing.locate(copy.site)}));
}

void SharedMemory::note_flaws(const Access& access, Payload& payload, const SharedMemory& owner) {
  for (int lane : EachLane(access.lanes)) {
    const Flaws flaws = owner.flaws_at(access.address[lane], access.size);
    payload.mark_undefined(lane, flaws.undefined);
    if (flaws.in_flight) report_in_flight(access, lane, "read", owner);
  }
}

LaneMask SharedMemory::load(const Access& access, Payload& payload, SharedMemory& owner) {
  const auto admitted = admit(access, "shared read");
  const Access& valid = admitted.first;
  Shape* const shape = admitted.second;
  if (valid.lanes != access.lanes) zero_lanes(payload, access.lanes & ~valid.lanes, access.size);
  block_.polled |= access.traits & kStrong;
  if (!shape) return 0;

  const uint64_t base = valid.base();
  const uint8_t* const bytes = owner.bytes_.data() + base;
  const Flaws* const flaws = owner.flaws_.data();
  uint32_t any_flaw = 0;
  with_constant_size(access.size, [&](auto size) {
    for (const Run& run : shape->runs()) {
      fetch(run, bytes, size, payload);
      const uint64_t address = base + run.offset;
      if (!run.spread) {
        any_flaw |=
            bit_cast<uint32_t>(flaws[address / kChunk]) & bytes_in_chunk(address, size) * 0x10001;
        continue;
      }
      const uint64_t last = (address + run.count * size - 1) / kChunk;
      for (uint64_t chunk = address / kChunk; chunk <= last; ++chunk) {
        any_flaw |= bit_cast<uint32_t>(flaws[chunk]);
      }
    }
  });
  if (any_flaw) note_flaws(valid, payload, owner);

  Placed placed = place(valid, *shape, block_.launch.traits_of_read(access) & ~kAsync);
  if (access.traits & kAsync) placed.phase = Placed::Start, async_readers_->start(valid);
  const bool is_strong = access.traits & kStrong;
  if (!is_strong || !ordering_.repeats_poll(valid, payload)) remember(placed, owner);
  if (is_strong) {
    use_as_flag(valid, owner,
                [&](const Access& flag, bool is_own) { ordering_.read_flags(flag, is_own); });
  }
  return valid.lanes;
}

LaneMask SharedMemory::store(const Access& access, const Payload& payload, SharedMemory& owner) {
  const auto admitted = admit(access, "shared write");
  const Access& valid = admitted.first;
  Shape* const shape = admitted.second;
  if (!shape) return 0;
  const bool is_async = access.traits & kAsync;
  Placed placed = place(valid, *shape, (access.traits & ~kAsync) | kWrites);
  if (is_async) owner.copies_.resize(size_ / kWord + 1), placed.phase = Placed::Start;

  with_constant_size(valid.size, [&](auto size) {
    for (int lane : EachLane(valid.lanes)) {
      const uint64_t address = valid.address[lane];
      const uint8_t* const data = payload.bytes + lane * size;
      const Flaws flaws = owner.flaws_at(address, size);
      const uint32_t undefined = payload.undefined_in(lane);
      const bool is_silent =
          (flaws.undefined == undefined) & !std::memcmp(&owner.bytes_[address], data, size);
      placed.silent |= LaneMask{is_silent} << lane;
      std::memcpy(&owner.bytes_[address], data, size);
      if (flaws.undefined != undefined) owner.set_undefined(address, size, undefined);
      if (flaws.in_flight) {
        if (!is_silent) report_in_flight(valid, lane, "write", owner);
      } else if (is_async) {
        owner.flaws_[address / kChunk].in_flight |= bytes_in_chunk(address, size);
        std::fill_n(&owner.copies_[address / kWord], (size + kWord - 1) / kWord,
                    Copy{valid.site, valid.thread_of(lane), is_silent});
      }
    }
  });
  if (async_readers_) owner.async_readers_->note_store(block_, valid, valid.lanes & ~placed.silent);
  remember(placed, owner);
  if (access.traits & kStrong) {
    use_as_flag(valid, owner, [&](const Access& flag, bool is_own) {
      ordering_.set_flags(flag, placed.setting_lanes(), true, is_own);
    });
  }
  return valid.lanes;
}

void SharedMemory::land(const Access& access, Agent copier) {
  if (!access.lanes) return;
  Placed placed = place(access, block_.shapes.of(access, true), access.traits | kWrites);
  placed.phase = Placed::End;
  for (int lane : EachLane(access.lanes)) {
    const uint64_t address = access.address[lane];
    uint16_t& in_flight = flaws_[address / kChunk].in_flight;
    const uint32_t own = bytes_in_chunk(address, access.size);
    // Of two copies of one value, the first to land has made the change.
    placed.silent |= LaneMask{!(in_flight & own) || copies_[address / kWord].is_silent} << lane;
    in_flight &= ~own;
  }
  remember(placed, *this, copier);
}

void SharedMemory::land_read(const Access& access, Agent copier) {
  if (!access.lanes) return;
  async_readers_->end(access);
  Placed placed = place(access, block_.shapes.of(access, true), access.traits);
  placed.phase = Placed::End;
  remember(placed, *this, copier);
}

void SharedMemory::update(const Access& access, const AtomicUpdate& update, Payload& previous,
                          SharedMemory& owner) {
  const auto admitted = admit(access, "shared atomic");
  const Access& valid = admitted.first;
  Shape* const shape = admitted.second;
  zero_lanes(previous, access.lanes & ~valid.lanes, access.size);
  block_.polled = true;
  if (!shape) return;

  const uint32_t size = valid.size;
  Placed placed = place(valid, *shape, traits_of(access, update));
  NarrowSwaps narrow(valid, update);
  for (int lane : block_.launch.in_turn(valid.lanes)) {
    const uint64_t address = valid.address[lane];
    uint8_t *const old = previous.bytes + lane * size, *const memory = &owner.bytes_[address];
    const Flaws flaws = owner.flaws_at(address, size);
    if (flaws.in_flight) report_in_flight(valid, lane, "atomic", owner);
    copy_element(old, memory, size);
    previous.mark_undefined(lane, flaws.undefined);
    update.apply(update.operands, lane, memory);
    if (update.kind == AtomicUpdate::Swap) owner.set_undefined(address, size, 0);
    const bool is_silent = !flaws.undefined && !std::memcmp(old, memory, size);
    is_silent ? void(placed.silent |= lane_bit(lane)) : void(narrow.note(lane, old, memory));
  }
  const LaneMask changed = valid.lanes & ~placed.silent, setting = placed.setting_lanes(update);
  if (changed) ordering_.note_change(valid);
  if (async_readers_) owner.async_readers_->note_store(block_, valid, changed);
  narrow.split(placed, [&](const Placed& part) { remember(part, owner); });
  if (changed || !ordering_.repeats_poll(valid, previous)) remember(placed, owner);
  use_as_flag(valid, owner, [&](const Access& flag, bool is_own) {
    ordering_.set_flags(flag, setting, false, is_own);
    ordering_.read_flags(flag, is_own);
  });
}

}  // namespace kernelproof::sim
