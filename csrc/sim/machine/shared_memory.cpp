#include "sim/machine/shared_memory.h"

#include "sim/machine/bank_conflicts.h"
#include "sim/machine/bounds.h"

namespace kernelproof::sim {
namespace {

bool same_element(const uint8_t* a, const uint8_t* b, uint32_t size) {
  return size == 16 ? !std::memcmp(a, b, 16) : a[0] == b[0] && !std::memcmp(a, b, size);
}

}  // namespace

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

Access SharedMemory::within_variables(Access access, const char* what) const {
  const AddressRange* variable = variables_.data();
  for (int lane : EachLane(access.lanes)) {
    const uint64_t address = access.address[lane];
    if (variable->holds(address, access.size)) continue;
    variable = &variables_.back();
    while (variable != variables_.data() && address + kMaxAccessBytes < variable->begin) --variable;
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

Access SharedMemory::admit(const Access& access, const char* what) {
  block_.accesses += lane_count(access.lanes);
  const bool has_gaps = variables_.size() > 1;
  const Access valid =
      within_bounds(block_, has_gaps ? within_variables(access, what) : access, size_, what);
  block_.counters.sites[access.site].bank_conflicts +=
      count_bank_conflicts(valid, block_.launch.model.shared_banks);
  return valid;
}

void SharedMemory::load(const Access& access, Payload& payload) {
  const Access valid = admit(access, "shared read");
  zero_lanes(payload, access.lanes & ~valid.lanes, access.size);
  races_.read(valid);
  for (int lane : EachLane(valid.lanes)) {
    memory_.load(valid.address[lane], valid.size, lane, payload);
  }
  block_.polled |= access.kind == AccessKind::Strong;
}

LaneMask SharedMemory::store(const Access& access, const Payload& payload) {
  const Access valid = admit(access, "shared write");
  const uint32_t size = valid.size;
  LaneMask unchanged = 0;
  for (int lane : EachLane(valid.lanes)) {
    const uint64_t address = valid.address[lane];
    if (memory_.undefined(address, size) == payload.undefined_in(lane) &&
        same_element(memory_.at(address), payload.bytes + lane * size, size)) {
      unchanged |= lane_bit(lane);
    }
    memory_.store(address, size, lane, payload);
  }
  races_.write(valid, unchanged);
  return valid.lanes;
}

void SharedMemory::update(const Access& access, const AtomicUpdate& update, Payload& previous) {
  const Access valid = admit(access, "shared atomic");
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
