// cp.async. The data moves at once, but counts as in flight until its thread waits for it.
#include <algorithm>

#include "sim/machine/text.h"
#include "sim/ptx/isa/isa.h"
#include "sim/ptx/isa/transfer.h"

namespace kernelproof::sim::ptx {
namespace {

// src[0] + immediate is the destination, src[1] + src[3] the source, src[2] how many of the `mode`
// bytes come from it. The rest are zeros.
void start_copy(Warp& warp, const Instruction& in, Mask lanes) {
  const uint32_t size = in.mode;
  const uint32_t* wanted = warp.values<uint32_t>(in.src[2]);
  lanes = require_defined(warp, in.site, in.src[2], lanes, "is the size of a copy");
  Mask whole = 0, some = 0;
  for (int lane = 0; lane < kWarpSize; ++lane) {
    whole |= kLaneBits[lane] & -Mask(wanted[lane] == size);
    some |= kLaneBits[lane] & -Mask(wanted[lane] != 0);
  }

  const Addresses from(warp, in, Space::Global, in.src[1], warp.value(in.src[3], 0), lanes & some);
  Access read = warp.access(in, from.lanes & whole, from.of, size);
  read.traits |= kAsync;
  const uint64_t source = warp.block.global.open_copy();
  Payload payload;
  if (read.lanes != lanes) std::memset(payload.bytes, 0, size * kWarpSize);
  if (read.lanes) warp.block.global.load(read, payload);
  for (int lane : EachLane(from.lanes & ~whole)) {
    read.lanes = lane_bit(lane);
    if (wanted[lane] < size) {
      warp.block.global.load_prefix(read, wanted[lane], payload);
    } else {
      warp.report(FindingKind::OutOfBounds, in.site, lane,
                  text({"a copy of ", size, " bytes is told to read ", wanted[lane]}));
    }
  }

  const Addresses into(warp, in, lanes);
  Access write = warp.access(in, into.lanes, into.of, size);
  write.traits = kAsync;
  AsyncCopy& copy = warp.async_copies.emplace_back();
  copy.lanes = warp.block.shared.store(write, payload);
  copy.site = in.site, copy.size = size, copy.source = source;
  copy.number = warp.async_copies_started++;
  std::copy_n(into.of, kWarpSize, copy.address);
  std::copy_n(warp.async_groups, kWarpSize, copy.group);
}

void commit_group(Warp& warp, const Instruction&, Mask lanes) {
  for (int lane = 0; lane < kWarpSize; ++lane)
    warp.async_groups[lane] += (lanes & kLaneBits[lane]) != 0;
}

// Lands the copies of these lanes, except those of their newest groups and those from `count` on.
void land(Warp& warp, Mask lanes, int32_t groups_left, uint64_t count, Agent copier = 0) {
  for (AsyncCopy& copy : warp.async_copies) {
    if (copy.number >= count) break;
    Mask due = 0;
    for (int lane = 0; lane < kWarpSize; ++lane) {
      due |= kLaneBits[lane] &
             -Mask(int32_t(warp.async_groups[lane] - copy.group[lane]) > groups_left);
    }
    if (!(due &= lanes & copy.lanes)) continue;
    const Traits traits = copier ? kAsync | kCollective : kPlain;
    warp.block.shared.land({copy.site, warp.first_thread, due, copy.address, copy.size, traits},
                           copier);
    warp.block.global.land_copy(copy.source, due, copier);
    copy.lanes &= ~due;
  }
  std::vector<AsyncCopy>& copies = warp.async_copies;
  copies.erase(std::remove_if(copies.begin(), copies.end(),
                              [](const AsyncCopy& copy) { return !copy.lanes; }),
               copies.end());
}

void wait_for_groups(Warp& warp, const Instruction& in, Mask lanes) {
  land(warp, lanes, in.immediate, warp.async_copies_started);
}

void lower_copy(Lowering& to) {
  to.need_one({"shared", "shared::cta"});
  to.need("global");
  const bool has_policy = take_cache_hints(to);
  const uint64_t size = to.integer(2);
  if (size != 4 && size != 8 && size != 16) to.malformed("the size must be 4, 8 or 16");

  Instruction copy = to.step(vectorised<start_copy>()), source;
  to.address(copy, to.operand(0), Space::Shared);
  to.address(source, to.operand(1), Space::Global);
  copy.mode = size;
  copy.src[1] = source.src[0];
  copy.src[2] = to.constant(size);
  copy.src[3] = to.constant(source.immediate, RegKind::Wide);
  if (has_policy) to.read(to.operand_count() - 1, Type::B64);
  if (to.operand_count() > 5u - !has_policy) to.malformed("it has too many operands");
  if (to.operand_count() > 3u + has_policy) {
    const bool is_predicate = to.register_kind(to.operand(3)) == RegKind::Predicate;
    copy.src[2] = is_predicate ? to.apply(select_of(RegKind::Narrow),
                                          {kZero, copy.src[2], to.read(3, Type::Pred)})
                               : to.read(3, Type::U32);
  }
  to.emit(copy);
}

void lower_cp(Lowering& to) {
  to.need("async");
  if (to.take("bulk")) return lower_bulk_copy(to, to.take("reduce"));
  if (to.take("mbarrier")) return lower_arrival_of_copies(to);
  enum { kCommit, kWaitGroup, kWaitAll };
  const int action = to.choose({"commit_group", "wait_group", "wait_all"});
  if (action < 0) return lower_copy(to);
  if (action != kWaitGroup) to.emit(to.step(commit_group));
  if (action == kCommit) return;
  Instruction wait = to.step(vectorised<wait_for_groups>());
  wait.immediate = action == kWaitGroup ? std::min<uint64_t>(to.integer(0), INT32_MAX) : 0;
  to.emit(wait);
}

}  // namespace

void land_async_copies_before(Warp& warp, Mask lanes, uint64_t count, Agent copier) {
  land(warp, lanes, -1, count, copier);
}

Opcodes async_copy_opcodes() { return {{"cp", lower_cp}}; }

}  // namespace kernelproof::sim::ptx
