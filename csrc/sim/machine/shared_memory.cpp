#include "sim/machine/shared_memory.h"

#include "sim/machine/bank_conflicts.h"
#include "sim/machine/bounds.h"

namespace kernelproof::sim {

SharedMemory::SharedMemory(BlockContext& block, std::vector<AddressRange> variables)
    : block_(block),
      variables_(std::move(variables)),
      size_(variables_.empty() ? 0 : variables_.back().end),
      memory_(size_),
      races_(block, size_) {}

void SharedMemory::begin_block() {
  memory_.forget();
  ordering().sync_block();
  fenced_ = {};
}

void SharedMemory::assume_defined(AddressRange range) {
  for (uint64_t chunk = range.begin; chunk < range.end; chunk += kMaxAccessBytes) {
    memory_.set_undefined(chunk, kMaxAccessBytes, 0);
  }
}

const AddressRange& SharedMemory::variable_near(uint64_t address) const {
  const AddressRange* variable = &variables_.back();
  while (variable != variables_.data() && address + kMaxAccessBytes < variable->begin) --variable;
  return *variable;
}

inline bool SharedMemory::fits_one_variable(const Access& access, Pattern pattern) const {
  if (variables_.empty() || !access.lanes) return false;
  const LaneMask between_others = pattern.follows & pattern.follows >> 1;
  uint64_t lowest = UINT64_MAX, highest = 0, bits = 0;
  for (int lane : EachLane(access.lanes & ~pattern.repeats & ~between_others)) {
    const uint64_t address = access.address[lane];
    lowest = std::min(lowest, address), highest = std::max(highest, address), bits |= address;
  }
  const AddressRange& variable = variable_near(lowest);
  return !(bits & (access.size - 1)) && lowest >= variable.begin &&
         variable.holds(highest, access.size);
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

inline Pattern SharedMemory::admit(Access& access, const char* what) {
  block_.accesses += lane_count(access.lanes);
  Pattern pattern = pattern_of(access);
  if (!fits_one_variable(access, pattern)) {
    const bool has_gaps = variables_.size() > 1;
    access = within_bounds(block_, has_gaps ? within_variables(access, what) : access, size_, what);
    pattern = pattern_of(access);
  }
  block_.counters.sites[access.site].bank_conflicts +=
      count_bank_conflicts(access, pattern, block_.launch.model.shared_banks);
  return pattern;
}

void SharedMemory::load(const Access& access, Payload& payload) {
  Access valid = access;
  const Pattern pattern = admit(valid, "shared read");
  zero_lanes(payload, access.lanes & ~valid.lanes, access.size);
  races_.read(valid, pattern.repeats);
  memory_.load(valid, pattern, payload);
  block_.polled |= access.kind == AccessKind::Strong;
}

LaneMask SharedMemory::store(const Access& access, const Payload& payload) {
  Access valid = access;
  admit(valid, "shared write");
  LaneMask unchanged = 0;
  with_constant_size(valid.size, [&](auto size) {
    for (int lane : EachLane(valid.lanes)) {
      const uint64_t address = valid.address[lane];
      const bool same = (memory_.undefined(address, size) == payload.undefined_in(lane)) &
                        !std::memcmp(memory_.at(address), payload.bytes + lane * size, size);
      unchanged |= LaneMask{same} << lane;
      memory_.store(address, size, lane, payload);
    }
  });
  races_.write(valid, unchanged);
  return valid.lanes;
}

void SharedMemory::update(const Access& access, const AtomicUpdate& update, Payload& previous) {
  Access valid = access;
  admit(valid, "shared atomic");
  zero_lanes(previous, access.lanes & ~valid.lanes, access.size);
  races_.write(valid, 0);
  for (int lane : EachLane(valid.lanes)) {
    const uint64_t address = valid.address[lane];
    memory_.load(address, valid.size, lane, previous);
    update.apply(update.operands, lane, memory_.at(address));
    if (update.overwrites) memory_.set_undefined(address, valid.size, 0);
  }
  block_.polled = true;
}

}  // namespace kernelproof::sim
