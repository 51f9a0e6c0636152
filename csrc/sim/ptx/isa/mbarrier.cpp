// Barriers in shared memory, which cuda::barrier and cuda::pipeline are made of.
#include "sim/ptx/isa/isa.h"
#include "sim/ptx/isa/transfer.h"

namespace kernelproof::sim::ptx {
namespace {

constexpr uint32_t kBarrierBytes = 8, kMaxArrivals = (1 << 20) - 1;

enum Action { kInit, kInvalidate, kArrive, kDrop, kTest, kTestParity, kWatch, kWatchAndArrive };

void complete_phase(BlockState& block, MemoryBarrier& barrier) {
  for (const MemoryBarrier::Watch& watch : barrier.watches) {
    land_async_copies_before(*watch.warp, watch.lanes, watch.copies, barrier.copier);
  }
  if (!barrier.watches.empty()) block.ordering.release_copies(barrier.copier, barrier.arriving);
  barrier.watches.clear();
  barrier.completed = barrier.arriving;
  barrier.pending = barrier.expected;
  ++barrier.phase;
}

// What an arrival returns: the phase in the upper word, and the pending count in the lower.
uint64_t arrive_at(Warp& warp, const Instruction& in, int lane, MemoryBarrier& barrier,
                   uint64_t count) {
  const uint64_t token = uint64_t{barrier.phase} << 32 | barrier.pending;
  if (count == 0 || count > barrier.pending) {
    warp.fail(FindingKind::BarrierDivergence, in.site, lane,
              "more threads arrive at an mbarrier than it expects");
    return token;
  }
  if (in.mode == kDrop) barrier.expected -= count;
  if ((barrier.pending -= count) == 0) complete_phase(warp.block, barrier);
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
    warp.block.shared.store(access, payload);
  } else {
    access.traits = kStrong;
    warp.block.shared.load(access, payload);
  }
}

// src[0] + immediate is the barrier, and src[1] a count, a token or a parity.
void use_barrier(Warp& warp, const Instruction& in, Mask lanes) {
  BlockState& block = warp.block;
  const Addresses addresses(warp, in, Space::Shared, in.src[0], in.immediate, lanes);
  require_defined(warp, in.site, in.src[1], lanes, "is an operand of a barrier");
  touch(warp, in, addresses);
  Mask passed = 0;
  Mask ordered = 0;
  for (int lane : EachLane(addresses.lanes)) {
    const uint64_t operand = warp.value(in.src[1], lane);
    if (in.mode == kInit && operand >= 1 && operand <= kMaxArrivals) {
      block.memory_barriers[addresses.of[lane]] = {Agent(kFirstCopier + addresses.of[lane]),
                                                   uint32_t(operand), uint32_t(operand)};
      continue;
    }
    const auto found = block.memory_barriers.find(addresses.of[lane]);
    if (in.mode == kInit || found == block.memory_barriers.end()) {
      return warp.fail(FindingKind::BarrierDivergence, in.site, lane,
                       "the mbarrier has not been initialised with a valid count");
    }
    MemoryBarrier& barrier = found->second;
    // The lanes that do the same as this one, unless they have been ordered already.
    const auto companions = [&] {
      Mask alike = 0;
      for (int other : EachLane(ordered >> lane & 1 ? 0 : addresses.lanes)) {
        alike |= Mask{addresses.of[other] == addresses.of[lane] &&
                      warp.value(in.src[1], other) == operand}
                 << other;
      }
      ordered |= alike;
      return alike;
    };
    if (in.mode == kInvalidate) {
      block.memory_barriers.erase(found);
    } else if (in.mode == kTest || in.mode == kTestParity) {
      if (!(((in.mode == kTest ? operand >> 32 : operand) ^ barrier.phase) & 1)) continue;
      passed |= lane_bit(lane);
      if (const Mask alike = companions()) {
        block.ordering.acquire(warp.index, warp.to_order(alike), barrier.completed);
      }
    } else if (in.mode == kArrive || in.mode == kDrop) {
      if (const Mask alike = companions()) {
        block.ordering.release(warp.index, warp.to_order(alike), barrier.arriving);
      }
      warp.values<uint64_t>(in.dst[0])[lane] = arrive_at(warp, in, lane, barrier, operand);
    } else {
      watch_copies(warp, lane, barrier);
      if (in.mode == kWatchAndArrive) arrive_at(warp, in, lane, barrier, 1);
    }
  }
  if (in.mode == kTest || in.mode == kTestParity) {
    warp.predicate(in.dst[0]) = (warp.predicate(in.dst[0]) & ~lanes) | passed;
  }
  warp.undefined[in.dst[0]] &= ~lanes;
}

Instruction barrier_step(Lowering& to, Action action, size_t operand) {
  to.take_type({Type::B64});
  Instruction step = to.step(use_barrier);
  step.mode = action;
  to.address(step, to.operand(operand),
             to.choose({"shared", "shared::cta"}) < 0 ? Space::Generic : Space::Shared);
  return step;
}

void lower_mbarrier(Lowering& to) {
  if (to.take("pending_count")) {
    const Reg token = to.read(1, to.take_type({Type::B64}));
    return to.result(Type::U32, resize(to, token, Type::U64, Type::U32));
  }
  Action action = Action(to.need_one({"init", "inval", "arrive", "arrive_drop", "test_wait"}));
  if (action == kTest && to.take("parity")) action = kTestParity;
  const bool returns = action >= kArrive, tests = action >= kTest;
  Instruction step = barrier_step(to, action, returns);
  if (!returns) {
    if (action == kInit) step.src[1] = to.read(1, Type::U32);
    return to.emit(step);
  }

  to.take("cta");
  to.take(tests ? "acquire" : "release");
  const bool has_operand = tests || to.take("noComplete");
  step.src[1] = has_operand ? to.read(2, action == kTest ? Type::B64 : Type::U32) : to.constant(1);
  const Type result = tests ? Type::Pred : Type::B64;
  step.dst[0] = to.temporary(kind_of(result));
  to.emit(step);
  to.result(result, step.dst[0]);
  to.builder.block().polls |= tests;
}

}  // namespace

void lower_arrival_of_copies(Lowering& to) {
  to.need("arrive");
  to.emit(barrier_step(to, to.take("noinc") ? kWatchAndArrive : kWatch, 0));
}

Opcodes mbarrier_opcodes() { return {{"mbarrier", lower_mbarrier}}; }

}  // namespace kernelproof::sim::ptx
