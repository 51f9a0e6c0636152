#include "sim/ptx/isa/transfer.h"

#include "sim/machine/bounds.h"
#include "sim/ptx/isa/isa.h"

namespace kernelproof::sim::ptx {
namespace {

// Calls visit(space, access) for each space that the lanes' addresses lie in.
template <class Visit>
void for_each_space(Space space, const Access& access, Visit visit) {
  if (!access.lanes) return;
  if (space != Space::Generic) return visit(space, access);
  uint64_t addresses[kWarpSize];
  for (LaneMask rest = access.lanes; rest;) {
    Access part = access;
    part.address = addresses;
    part.lanes = 0;
    space = space_at(access.address[first_lane(rest)]);
    for (int lane : EachLane(rest)) {
      addresses[lane] = access.address[lane] - window_of(space);
      if (space_at(access.address[lane]) == space) part.lanes |= lane_bit(lane);
    }
    visit(space, part);
    rest &= ~part.lanes;
  }
}

// Calls visit(access, memory) for each block of the cluster that the lanes' addresses name.
template <class Visit>
void for_each_block(Warp& warp, const Access& access, Visit visit) {
  uint64_t bits = 0;
  for (int lane : EachLane(warp.block.cluster.is_addressed ? access.lanes : 0))
    bits |= access.address[lane];
  if (bits <= kWithinBlock || bits >> 30) return visit(access, warp.block.shared);
  uint64_t addresses[kWarpSize];
  for (LaneMask rest = access.lanes; rest;) {
    Access part = access;
    part.address = addresses, part.lanes = 0;
    const uint32_t rank = rank_of(warp, access.address[first_lane(rest)]);
    for (int lane : EachLane(rest)) {
      addresses[lane] = access.address[lane] & kWithinBlock;
      if (rank_of(warp, access.address[lane]) == rank) part.lanes |= lane_bit(lane);
    }
    if (BlockState* owner = block_of_rank(warp, access.site, first_lane(rest), rank))
      visit(part, owner->shared);
    rest &= ~part.lanes;
  }
}

void load_parameters(BlockState& block, const Access& access, Payload& payload) {
  const std::vector<uint8_t>& parameters = block.arguments.parameters;
  const Access valid = within_bounds(block.context, access, parameters.size(), "parameter read");
  zero_lanes(payload, access.lanes & ~valid.lanes, access.size);
  for (int lane : EachLane(valid.lanes)) {
    copy_element(payload.bytes + lane * access.size, &parameters[access.address[lane]],
                 access.size);
  }
}

void refuse(const Warp& warp, const Access& access, const char* why) {
  const int lane = first_lane(access.lanes);
  warp.block.context.report(FindingKind::OutOfBounds, access.site, access.first_thread + lane,
                            access.address[lane], why);
}

// `mode` is the scope, and `immediate` the kind.
void fence(Warp& warp, const Instruction& in, Mask lanes) {
  warp.block.ordering.fence(warp.index, warp.to_order(lanes), FenceScope(in.mode),
                            Fence(in.immediate));
}

}  // namespace

BlockState* block_of_rank(Warp& warp, uint32_t site, int lane, uint32_t rank) {
  const std::vector<BlockState*>& blocks = warp.block.cluster.blocks;
  if (rank < blocks.size() && !blocks[rank]->has_exited) return blocks[rank];
  rank < blocks.size()
      ? warp.fail(FindingKind::SharedRace, site, lane,
                  "the thread uses the shared memory of a block that has exited: a barrier of the "
                  "cluster before that block's end is missing")
      : warp.fail(FindingKind::OutOfBounds, site, lane,
                  text({"an address names the block of rank ", rank, " in a cluster of ",
                        blocks.size()}));
  return nullptr;
}

void load_from(Warp& warp, Space in_space, const Access& whole, Payload& payload) {
  BlockState& block = warp.block;
  for_each_space(in_space, whole, [&](Space space, const Access& access) {
    switch (space) {
      case Space::Shared:
        return for_each_block(warp, access, [&](const Access& part, SharedMemory& owner) {
          block.shared.load(part, payload, owner);
        });
      case Space::Local: return block.local.load(access, payload);
      case Space::Param: return load_parameters(block, access, payload);
      default: return block.global.load(access, payload);
    }
  });
}

void store_to(Warp& warp, Space in_space, const Access& whole, const Payload& payload) {
  BlockState& block = warp.block;
  for_each_space(in_space, whole, [&](Space space, const Access& access) {
    switch (space) {
      case Space::Shared:
        return for_each_block(warp, access, [&](const Access& part, SharedMemory& owner) {
          block.shared.store(part, payload, owner);
        });
      case Space::Local: return block.local.store(access, payload);
      case Space::Global: return block.global.store(access, payload);
      default:
        return refuse(warp, access, "a write to parameters or constants, which are read-only");
    }
  });
}

void update_in(Warp& warp, Space in_space, const Access& whole, const AtomicUpdate& update,
               Payload& previous) {
  for_each_space(in_space, whole, [&](Space space, const Access& access) {
    if (space == Space::Shared) {
      return for_each_block(warp, access, [&](const Access& part, SharedMemory& owner) {
        warp.block.shared.update(part, update, previous, owner);
      });
    }
    if (space == Space::Global) return warp.block.global.update(access, update, previous);
    zero_lanes(previous, access.lanes, access.size);
    refuse(warp, access, "an atomic on memory that is neither global nor shared");
  });
}

void note_undefined_load(Warp& warp, Space space, const Access& access, Mask lanes) {
  UndefinedLoad& load = warp.undefined_loads[access.site];
  load.space = space;
  load.lanes |= lanes;
  for (int lane : EachLane(lanes)) load.address[lane] = access.address[lane];
}

void receive_undefined(Warp& warp, const Instruction& in, const Access& access, uint32_t count,
                       const Payload& payload) {
  note_undefined_load(warp, in.space, access, payload.undefined);
  const uint32_t bytes = access.size / count;
  for (uint32_t index = 0; index < count; ++index) {
    for (int lane : EachLane(payload.undefined)) {
      uint64_t bits = 0;
      for (int byte : EachLane(payload.undefined_bytes[lane] >> index * bytes & low_bits(bytes))) {
        bits |= uint64_t{0xFF} << 8 * byte;
      }
      set_undefined_bits(warp, in.dst[index], lane, bits);
    }
    warp.origin[in.dst[index]] = in.site;
  }
}

void send_undefined(Warp& warp, const Instruction& in, const Access& access, uint32_t count,
                    Payload& payload) {
  const uint32_t bytes = access.size / count;
  for (uint32_t index = 0; index < count; ++index) {
    const Reg reg = in.src[index + 1];
    Mask escaping = 0;
    for (int lane : EachLane(warp.undefined[reg] & access.lanes)) {
      const uint64_t bits = undefined_bits(warp, reg, lane);
      uint32_t which = 0;
      for (uint32_t byte = 0; byte < bytes; ++byte)
        which |= ((bits >> 8 * byte & 0xFF) != 0) << byte;
      payload.mark_undefined(lane, which << index * bytes);
      const Space space = in.space == Space::Generic ? space_at(access.address[lane]) : in.space;
      if (which && space == Space::Global) escaping |= lane_bit(lane);
    }
    if (escaping) report_undefined(warp, in.site, reg, escaping, "is stored to global memory");
  }
}

bool take_cache_hints(Lowering& to) {
  to.choose({"ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  to.choose({"L1::evict_normal", "L1::evict_unchanged", "L1::evict_first", "L1::evict_last",
             "L1::no_allocate"});
  to.choose({"L2::evict_normal", "L2::evict_first", "L2::evict_last"});
  to.choose({"L2::64B", "L2::128B", "L2::256B"});
  return to.take("L2::cache_hint");
}

void emit_fence(Lowering& to, FenceScope scope, Fence kind) {
  Habits& habits = to.builder.linker.program.listing->habits;
  (scope == kBlockScope ? habits.has_block_fence : habits.has_device_fence) = true;
  Instruction step = to.step(fence);
  step.mode = scope, step.immediate = int(kind);
  to.emit(step);
}

void emit_pause(Lowering& to, BasicBlock::Signal signal) {
  to.builder.block().then = signal;
  to.builder.end_block(Ending::Jump, to.step(nullptr));
}

void emit_wait(Lowering& to, Instruction test) {
  const uint32_t loop = to.builder.new_block();
  to.builder.end_block(Ending::Jump, to.step(nullptr), {}, loop);
  Instruction again = to.step(nullptr);
  again.guard = test.dst[0] = to.temporary(RegKind::Predicate);
  to.emit(test);
  to.builder.block().polls = true;
  to.builder.end_block(Ending::Branch, again, {loop});
}

Reg read_address(Lowering& to, const Operand& operand, Space space) {
  Instruction place;
  to.address(place, operand, space);
  Reg base = place.src[0];
  if (to.kind(base) == RegKind::Narrow) base = resize(to, base, Type::U32, Type::U64);
  const uint64_t window = space == Space::Generic ? window_of(place.space) : 0;
  return to.apply(add_integers(RegKind::Wide),
                  {base, to.constant(place.immediate + window, RegKind::Wide)});
}

std::optional<FenceScope> take_scope(Lowering& to) {
  const int index = to.choose({"cta", "sys", "cluster", "gpu", "gl"});
  if (index < 0) return {};
  return index == 0 ? kBlockScope : index == 1 ? kSystemScope : kDeviceScope;
}

MemoryOrder::MemoryOrder(Lowering& to)
    : scope_(take_scope(to).value_or(kDeviceScope)),
      order_(to.choose({"relaxed", "acquire", "release", "acq_rel"})) {}

// The hardware too makes a release a fence before the access, and an acquire one after it.
void MemoryOrder::emit(Lowering& to, Instruction access) const {
  if (scope_ == kBlockScope) {
    access.access |= kBlockScoped;
    to.builder.linker.program.listing->habits.has_block_atomic = true;
  }
  // A volatile access names no scope, and has the system's.
  if (scope_ == kDeviceScope && access.access & kStrong && !access.is_volatile) {
    access.access |= kDeviceScoped;
  }
  access.acquires = is_given() && order_ & int(Fence::Acquire);
  if (is_given() && order_ & int(Fence::Release)) emit_fence(to, scope_, Fence::Release);
  if (access.access & kStrong && !(access.access & kObserves))
    emit_pause(to, BasicBlock::Signal::Flag);
  to.emit(access);
  if (access.acquires) emit_fence(to, scope_, Fence::Acquire);
}

}  // namespace kernelproof::sim::ptx
