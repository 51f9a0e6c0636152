// Barriers in shared memory, which cuda::barrier and cuda::pipeline are made of.
#include "sim/ptx/isa/mbarrier.h"

#include "sim/ptx/isa/isa.h"
#include "sim/ptx/isa/transfer.h"

namespace kernelproof::sim::ptx {
namespace {

constexpr uint32_t kBarrierBytes = 8, kMaxArrivals = (1 << 20) - 1;

// clang-format off
enum Action {
  kInit, kInvalidate, kExpect, kComplete, kArrive, kDrop, kTest, kTestParity, kWatch, kWatchAndArrive
};
// clang-format on

void complete_phase(BlockState& block, MemoryBarrier& barrier) {
  for (const MemoryBarrier::Watch& watch : barrier.watches) {
    land_async_copies_before(*watch.warp, watch.lanes, watch.copies, barrier.copier);
  }
  for (const Transfer& copy : barrier.copies) {
    block.shared.land(copy.access(kAsync | kCollective | kBulk), barrier.copier);
  }
  for (const uint64_t source : barrier.sources) {
    block.global.land_copy(source, kAllLanes, barrier.copier);
  }
  if (!barrier.watches.empty() || !barrier.copies.empty()) {
    block.ordering.release_copies(barrier.copier, barrier.arriving);
  }
  barrier.watches.clear(), barrier.copies.clear(), barrier.sources.clear();
  barrier.completed = barrier.arriving;
  barrier.pending = barrier.expected;
  ++barrier.phase;
}

// What an arrival returns: the phase in the upper word, and the pending count in the lower.
uint64_t arrive_at(Warp& warp, const Instruction& in, int lane, BlockState& owner,
                   MemoryBarrier& barrier, uint64_t count) {
  const uint64_t token = uint64_t{barrier.phase} << 32 | barrier.pending;
  if (count == 0 || count > barrier.pending) {
    warp.fail(FindingKind::BarrierDivergence, in.site, lane,
              barrier.bytes ? "a thread arrives at an mbarrier whose last phase " + barrier.lack()
                            : "more threads arrive at an mbarrier than it expects");
    return token;
  }
  if (in.mode == kDrop) barrier.expected -= count;
  barrier.pending -= count;
  count_bytes(owner, barrier, 0);
  return token;
}

void watch_copies(Warp& warp, int lane, MemoryBarrier& barrier) {
  auto& watches = barrier.watches;
  if (watches.empty() || watches.back().warp != &warp ||
      watches.back().copies != warp.async_copies_started) {
    watches.push_back({&warp, 0, warp.async_copies_started});
  }
  watches.back().lanes |= lane_bit(lane);
}

// The state is kept apart from the barrier's bytes. Touching those has them checked.
void touch(Warp& warp, const Instruction& in, const Addresses& addresses) {
  Access access = warp.access(in, addresses.lanes, addresses.of, kBarrierBytes);
  Payload payload;
  if (in.mode == kInit) {
    std::memset(payload.bytes, 0xFF, kBarrierBytes * kWarpSize);
    store_to(warp, Space::Shared, access, payload);
  } else {
    access.traits = kStrong;
    load_from(warp, Space::Shared, access, payload);
  }
}

// src[0] + immediate is the barrier, src[1] a count, a token or a parity, and src[2] bytes.
void use_barrier(Warp& warp, const Instruction& in, Mask lanes) {
  BlockState& block = warp.block;
  const Addresses addresses(warp, in, Space::Shared, in.src[0], in.immediate, lanes);
  for (const Reg reg : {in.src[1], in.src[2]}) {
    require_defined(warp, in.site, reg, lanes, "is an operand of a barrier");
  }
  touch(warp, in, addresses);
  const bool tests = in.mode == kTest || in.mode == kTestParity;
  Mask passed = 0;
  for (Mask rest = addresses.lanes; rest;) {
    const int first = first_lane(rest);
    const uint64_t operand = warp.value(in.src[1], first);
    Mask alike = 0;
    for (int lane : EachLane(rest)) {
      alike |=
          Mask{addresses.of[lane] == addresses.of[first] && warp.value(in.src[1], lane) == operand}
          << lane;
    }
    rest &= ~alike;
    BlockState* const owner =
        block_of_rank(warp, in.site, first, rank_of(warp, addresses.of[first]));
    if (!owner) return;
    if (owner != &block && (tests || in.mode <= kInvalidate)) {
      return warp.fail(FindingKind::OutOfBounds, in.site, first,
                       "another block's mbarrier takes only arrivals and counts of bytes");
    }
    const uint32_t address = addresses.of[first] & kWithinBlock;
    if (in.mode == kInit) {
      owner->memory_barriers.erase(address);
      if (operand >= 1 && operand <= kMaxArrivals) {
        owner->memory_barriers[address] = {kFirstCopier + address, uint32_t(operand),
                                           uint32_t(operand)};
      }
    }
    MemoryBarrier* const barrier = find_barrier(warp, in.site, first, *owner, address);
    if (!barrier) return;

    if (in.mode == kInvalidate) {
      owner->memory_barriers.erase(address);
    } else if (tests) {
      if (!(((in.mode == kTest ? operand >> 32 : operand) ^ barrier->phase) & 1)) {
        warp.awaited = address;
        continue;
      }
      passed |= alike;
      if (barrier->unawaited && barrier->unawaited->phase != barrier->phase)
        barrier->unawaited.reset();
      block.ordering.acquire(warp.index, warp.to_order(alike), barrier->completed);
    } else if (in.mode == kArrive || in.mode == kDrop) {
      owner == &block
          ? block.ordering.release(warp.index, warp.to_order(alike), barrier->arriving)
          : block.ordering.release_afar(warp.index, warp.to_order(alike), barrier->arriving);
      for (int lane : EachLane(alike)) {
        barrier->bytes += warp.value(in.src[2], lane);
        warp.values<uint64_t>(in.dst[0])[lane] =
            arrive_at(warp, in, lane, *owner, *barrier, operand);
      }
    } else if (in.mode != kInit) {
      for (int lane : EachLane(alike)) {
        const int64_t bytes = warp.value(in.src[2], lane);
        if (in.mode <= kComplete)
          count_bytes(*owner, *barrier, in.mode == kExpect ? bytes : -bytes);
        if (in.mode >= kWatch) watch_copies(warp, lane, *barrier);
        if (in.mode == kWatchAndArrive) arrive_at(warp, in, lane, *owner, *barrier, 1);
      }
    }
  }
  if (tests) {
    warp.predicate(in.dst[0]) = (warp.predicate(in.dst[0]) & ~lanes) | passed;
    warp.note_wait(in.site, passed);
  }
  warp.undefined[in.dst[0]] &= ~lanes;
}

Instruction barrier_step(Lowering& to, Action action, size_t operand) {
  to.take_type({Type::B64});
  Instruction step = to.step(use_barrier);
  step.mode = action;
  const Space space = to.take_space();
  if (space != Space::Generic && space != Space::Shared) to.unsupported();
  to.address(step, to.operand(operand), space);
  return step;
}

Action take_action(Lowering& to) {
  if (to.choose({"test_wait", "try_wait"}) >= 0) return to.take("parity") ? kTestParity : kTest;
  if (const int arrival = to.choose({"arrive", "arrive_drop"}); arrival >= 0)
    return Action(kArrive + arrival);
  return Action(to.need_one({"init", "inval", "expect_tx", "complete_tx"}));
}

void lower_mbarrier(Lowering& to) {
  if (to.take("pending_count")) {
    const Reg token = to.read(1, to.take_type({Type::B64}));
    return to.result(Type::U32, resize(to, token, Type::U64, Type::U32));
  }
  const Action action = take_action(to);
  const bool returns = action >= kArrive, tests = action >= kTest;
  Instruction step = barrier_step(to, action, returns);
  to.choose({"cta", "cluster"});
  to.choose({tests ? "acquire" : "release", "relaxed"});
  if (!returns) {
    if (action != kInvalidate) step.src[action == kInit ? 1 : 2] = to.read(1, Type::U32);
    return to.emit(step);
  }

  to.take("noComplete");
  if (to.take("expect_tx")) step.src[2] = to.read(2, Type::U32);
  const bool has_operand = to.operand_count() > 2 && step.src[2] == kZero;
  step.src[1] =
      has_operand || tests ? to.read(2, action == kTest ? Type::B64 : Type::U32) : to.constant(1);
  if (tests && to.operand_count() > 3) to.read(3, Type::U32);  // how long it may sleep
  if (!tests && step.src[2] == kZero) emit_pause(to, BasicBlock::Signal::Arrival);
  const Type result = tests ? Type::Pred : Type::B64;
  step.dst[0] = to.temporary(kind_of(result));
  to.emit(step);
  to.result(result, step.dst[0]);
  to.builder.block().polls |= tests;
}

}  // namespace

MemoryBarrier* find_barrier(Warp& warp, uint32_t site, int lane, BlockState& owner,
                            uint32_t address) {
  const auto found = owner.memory_barriers.find(address);
  if (found != owner.memory_barriers.end()) return &found->second;
  warp.fail(FindingKind::BarrierDivergence, site, lane,
            &owner == &warp.block ? "the mbarrier has not been initialised with a valid count"
                                  : "the other block's mbarrier has not been initialised: a "
                                    "barrier of the cluster after that is missing");
  return nullptr;
}

void count_bytes(BlockState& owner, MemoryBarrier& barrier, int64_t bytes) {
  ++owner.cluster.changes;
  if ((barrier.bytes += bytes) == 0 && barrier.pending == 0) complete_phase(owner, barrier);
}

void note_bulk_copy(BlockState& owner, MemoryBarrier& barrier, uint32_t site, uint32_t thread) {
  if (owner.has_exited) {
    owner.context.report(FindingKind::AsyncCopyNotAwaited, site, thread, {}, kExitBeforeLoad);
  }
  barrier.unawaited = {barrier.phase, site, thread};
  uint32_t stages = 0;
  for (const auto& [address, each] : owner.memory_barriers) stages += each.unawaited.has_value();
  uint32_t& most = owner.context.counters.stages_in_flight;
  most = std::max(most, stages);
}

void lower_arrival_of_copies(Lowering& to) {
  to.need("arrive");
  to.emit(barrier_step(to, to.take("noinc") ? kWatchAndArrive : kWatch, 0));
}

Opcodes mbarrier_opcodes() { return {{"mbarrier", lower_mbarrier}}; }

}  // namespace kernelproof::sim::ptx
