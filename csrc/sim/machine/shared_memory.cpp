#include "sim/machine/shared_memory.h"

#include "sim/machine/bank_conflicts.h"
#include "sim/machine/bit_cast.h"
#include "sim/machine/bounds.h"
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
      history_(block, ordering, FindingKind::SharedRace) {}

void SharedMemory::begin_block() { std::fill(flaws_.begin(), flaws_.end(), Flaws{0xFFFF, 0}); }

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
    block_.report(FindingKind::OutOfBounds, access.site, access.first_thread + lane, address,
                  text({"a ", what, " of ", access.size, " bytes is ", before ? "" : "at offset ",
                        before ? variable->begin - address : address - variable->begin,
                        before ? " bytes before" : " of", " a variable of ",
                        variable->end - variable->begin, " bytes"}));
  }
  return access;
}

inline Shape* SharedMemory::admit(Access& access, const char* what) {
  if (!access.lanes) return nullptr;
  Shape* shape = &block_.shapes.of(access, true);
  block_.accesses += shape->lane_total;
  const uint64_t lowest = access.base() + shape->lowest;
  if (!size_ || !shape->is_aligned(access.base()) ||
      !variable_near(lowest).holds(lowest, shape->span)) {
    const bool has_gaps = variables_.size() > 1;
    access = within_bounds(block_, has_gaps ? within_variables(access, what) : access, size_, what);
    if (!access.lanes) return nullptr;
    shape = &block_.shapes.of(access, true);
  }
  block_.counters.sites[access.site].bank_conflicts +=
      shape->bank_conflicts.at(access.base() % kWord, [&] {
        return count_bank_conflicts(access, shape->pattern, block_.launch.model.shared_banks);
      });
  return shape;
}

inline Placed SharedMemory::place(const Access& access, Shape& shape, Traits traits) const {
  const uint64_t base = access.base(), lowest = base + shape.lowest;
  const uint64_t last = uint64_t{2} << ((lowest + shape.span - 1) >> zone_shift_);
  return {access, shape, base, last - (uint64_t{1} << (lowest >> zone_shift_)), traits};
}

void SharedMemory::report_in_flight(const Access& access, int lane, const char* noun) {
  const uint64_t address = access.address[lane];
  const Copy copy =
      copies_[(address + first_lane(flaws_at(address, access.size).in_flight)) / kWord];
  block_.report(
      FindingKind::AsyncCopyNotAwaited, access.site, access.first_thread + lane, address,
      text({"a shared ", noun, " of ", access.size, " bytes comes before ",
            thread_name(block_.launch, copy.thread), " has waited for its asynchronous copy at ",
            block_.launch.listing.locate(copy.site)}));
}

void SharedMemory::note_flaws(const Access& access, Payload& payload) {
  for (int lane : EachLane(access.lanes)) {
    const Flaws flaws = flaws_at(access.address[lane], access.size);
    payload.mark_undefined(lane, flaws.undefined);
    if (flaws.in_flight) report_in_flight(access, lane, "read");
  }
}

void SharedMemory::load(const Access& access, Payload& payload) {
  Access valid = access;
  Shape* const shape = admit(valid, "shared read");
  if (valid.lanes != access.lanes) zero_lanes(payload, access.lanes & ~valid.lanes, access.size);
  block_.polled |= access.traits & kStrong;
  if (!shape) return;

  const uint64_t base = valid.base();
  const uint8_t* const bytes = bytes_.data() + base;
  const Flaws* const flaws = flaws_.data();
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
  if (any_flaw) note_flaws(valid, payload);

  const bool is_strong = access.traits & kStrong;
  if (!is_strong || !ordering_.repeats_poll(valid, payload)) {
    history_.add(place(valid, *shape, block_.launch.traits_of_read(access)));
  }
  if (is_strong) ordering_.read_flags(valid, true);
}

LaneMask SharedMemory::store(const Access& access, const Payload& payload) {
  Access valid = access;
  Shape* const shape = admit(valid, "shared write");
  if (!shape) return 0;
  const bool is_async = access.traits & kAsync;
  if (is_async) copies_.resize(size_ / kWord + 1);
  Placed placed = place(valid, *shape, (access.traits & ~kAsync) | kWrites);

  with_constant_size(valid.size, [&](auto size) {
    for (int lane : EachLane(valid.lanes)) {
      const uint64_t address = valid.address[lane];
      const uint8_t* const data = payload.bytes + lane * size;
      const Flaws flaws = flaws_at(address, size);
      const uint32_t undefined = payload.undefined_in(lane);
      const bool is_silent =
          (flaws.undefined == undefined) & !std::memcmp(&bytes_[address], data, size);
      placed.silent |= LaneMask{is_silent} << lane;
      std::memcpy(&bytes_[address], data, size);
      if (flaws.undefined != undefined) set_undefined(address, size, undefined);
      if (flaws.in_flight) {
        if (!is_silent) report_in_flight(valid, lane, "write");
      } else if (is_async) {
        flaws_[address / kChunk].in_flight |= bytes_in_chunk(address, size);
        std::fill_n(&copies_[address / kWord], (size + kWord - 1) / kWord,
                    Copy{valid.site, valid.first_thread + lane, is_silent});
      }
    }
  });
  is_async ? history_.start_copy(placed) : history_.add(placed);
  if (access.traits & kStrong) ordering_.set_flags(valid, valid.lanes, true, true);
  return valid.lanes;
}

void SharedMemory::land(const Access& access, Agent copier) {
  if (!access.lanes) return;
  Placed placed = place(access, block_.shapes.of(access, true), access.traits | kWrites);
  for (int lane : EachLane(access.lanes)) {
    const uint64_t address = access.address[lane];
    uint16_t& in_flight = flaws_[address / kChunk].in_flight;
    const uint32_t own = bytes_in_chunk(address, access.size);
    // Of two copies of one value, the first to land has made the change.
    placed.silent |= LaneMask{!(in_flight & own) || copies_[address / kWord].is_silent} << lane;
    in_flight &= ~own;
  }
  history_.land_copy(placed, copier);
}

void SharedMemory::update(const Access& access, const AtomicUpdate& update, Payload& previous) {
  Access valid = access;
  Shape* const shape = admit(valid, "shared atomic");
  zero_lanes(previous, access.lanes & ~valid.lanes, access.size);
  block_.polled = true;
  if (!shape) return;

  const uint32_t size = valid.size;
  Placed placed = place(valid, *shape, traits_of(access, update));
  for (int lane : EachLane(valid.lanes)) {
    const uint64_t address = valid.address[lane];
    uint8_t* const old = previous.bytes + lane * size;
    const Flaws flaws = flaws_at(address, size);
    if (flaws.in_flight) report_in_flight(valid, lane, "atomic");
    copy_element(old, &bytes_[address], size);
    previous.mark_undefined(lane, flaws.undefined);
    update.apply(update.operands, lane, &bytes_[address]);
    if (update.kind == AtomicUpdate::Swap) set_undefined(address, size, 0);
    placed.silent |= LaneMask{!flaws.undefined && !std::memcmp(old, &bytes_[address], size)}
                     << lane;
  }
  const LaneMask changed = valid.lanes & ~placed.silent;
  if (changed || !ordering_.repeats_poll(valid, previous)) history_.add(placed);
  ordering_.set_flags(valid, update.kind == AtomicUpdate::Compare ? changed : valid.lanes, false,
                      true);
  ordering_.read_flags(valid, true);
}

}  // namespace kernelproof::sim
