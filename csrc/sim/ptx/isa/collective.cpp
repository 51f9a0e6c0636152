// What the lanes of a warp do together: shuffles, votes, matches, reductions and barriers.
// src[0] is the value that each lane brings, and src[1] its member mask.
#include <algorithm>

#include "sim/ptx/isa/isa.h"
#include "sim/ptx/isa/lanewise.h"
#include "sim/ptx/run/undefined.h"

namespace kernelproof::sim::ptx {
namespace {

void set_predicate(Warp& warp, Reg reg, Mask lanes, Mask value) {
  warp.predicate(reg) = (warp.predicate(reg) & ~lanes) | (value & lanes);
}

Mask members(const Warp& warp, const Instruction& in, int lane) {
  return warp.values<uint32_t>(in.src[1])[lane] & warp.participants;
}

// A result is undefined if any member's value is.
void spoil_results(Warp& warp, const Instruction& in, Mask lanes) {
  Mask spoiled = 0;
  if (const Mask bad = warp.undefined[in.src[0]]) {
    for (int lane : EachLane(lanes)) spoiled |= members(warp, in, lane) & bad ? 1u << lane : 0;
  }
  for (const Reg reg : {in.dst[0], in.dst[1]}) {
    if (reg != kZero) spoil(warp, reg, lanes, spoiled, warp.origin[in.src[0]]);
  }
}

enum ShuffleMode { kUp, kDown, kButterfly, kIndex };

__attribute__((noinline)) void shuffle_undefined(Warp& warp, const Instruction& in, Mask lanes,
                                                 const int32_t* from) {
  const Mask unsteered = warp.undefined[in.src[2]] | warp.undefined[in.src[3]];
  uint32_t bits[kWarpSize];
  uint32_t origin = in.site;
  for (int lane : EachLane(lanes)) {
    const bool absent = !(members(warp, in, lane) >> from[lane] & 1);
    bits[lane] =
        absent || unsteered >> lane & 1 ? ~0u : undefined_bits(warp, in.src[0], from[lane]);
    if (unsteered >> lane & 1) {
      origin = warp.origin[in.src[warp.undefined[in.src[2]] >> lane & 1 ? 2 : 3]];
    } else if (bits[lane] && !absent) {
      origin = warp.origin[in.src[0]];
    }
  }
  for (int lane : EachLane(lanes)) set_undefined_bits(warp, in.dst[0], lane, bits[lane]);
  if (warp.undefined[in.dst[0]] & lanes) warp.origin[in.dst[0]] = origin;
  if (in.dst[1] != kZero) spoil(warp, in.dst[1], lanes, unsteered & lanes, origin);
}

template <ShuffleMode mode>
void shuffle(Warp& warp, const Instruction& in, Mask lanes) {
  const uint32_t *values = warp.values<uint32_t>(in.src[0]),
                 *masks = warp.values<uint32_t>(in.src[1]);
  const int32_t *offsets = warp.values<int32_t>(in.src[2]),
                *limits = warp.values<int32_t>(in.src[3]);
  int32_t from[kWarpSize];
  Mask in_range = 0, everyone = warp.participants;
  for (int32_t lane = 0; lane < kWarpSize; ++lane) {
    const int32_t offset = offsets[lane] & 31, segment = limits[lane] >> 8 & 31;
    const int32_t limit = (lane & segment) | (limits[lane] & 31 & ~segment);
    const int32_t source = mode == kUp          ? lane - offset
                           : mode == kDown      ? lane + offset
                           : mode == kButterfly ? lane ^ offset
                                                : (lane & segment) | (offset & ~segment);
    const bool valid = mode == kUp ? source >= limit : source <= limit;
    from[lane] = valid ? source : lane;
    in_range |= kLaneBits[lane] & -Mask(valid);
    everyone &= masks[lane];
  }

  const Mask undefined = warp.undefined[in.src[0]] | warp.undefined[in.src[2]] |
                         warp.undefined[in.src[3]] | warp.undefined[in.dst[0]] |
                         warp.undefined[in.dst[1]];
  if (undefined || everyone != kAllLanes) shuffle_undefined(warp, in, lanes, from);
  uint32_t* out = warp.values<uint32_t>(kScratch);
  for (int lane = 0; lane < kWarpSize; ++lane) out[lane] = values[from[lane]];
  commit(warp, in.dst[0], RegKind::Narrow, lanes);
  if (in.dst[1] != kZero) set_predicate(warp, in.dst[1], lanes, in_range);
}

enum VoteMode { kAll, kAny, kUniform, kBallot };

void vote(Warp& warp, const Instruction& in, Mask lanes) {
  const Mask ayes = warp.predicate(in.src[0]), unsure = warp.undefined[in.src[0]];
  if (in.mode == kBallot) {
    for (int lane : EachLane(lanes)) {
      const Mask voters = members(warp, in, lane);
      warp.values<uint32_t>(in.dst[0])[lane] = ayes & voters;
      if (unsure) set_undefined_bits(warp, in.dst[0], lane, unsure & voters);
    }
    if (!unsure) warp.undefined[in.dst[0]] &= ~lanes;
    if (unsure) warp.origin[in.dst[0]] = warp.origin[in.src[0]];
    return;
  }
  Mask result = 0;
  for (int lane : EachLane(lanes)) {
    const Mask voters = members(warp, in, lane);
    const bool all = (ayes & voters) == voters, any = ayes & voters;
    result |= Mask(in.mode == kAll ? all : in.mode == kAny ? any : all || !any) << lane;
  }
  spoil_results(warp, in, lanes);
  set_predicate(warp, in.dst[0], lanes, result);
}

// `mode` is 1 for match.all, and `immediate` the size of the values.
void match(Warp& warp, const Instruction& in, Mask lanes) {
  uint64_t values[kWarpSize];
  for (int lane = 0; lane < kWarpSize; ++lane) {
    values[lane] = in.immediate == 8 ? warp.values<uint64_t>(in.src[0])[lane]
                                     : warp.values<uint32_t>(in.src[0])[lane];
  }
  spoil_results(warp, in, lanes);
  Mask unanimous = 0;
  for (int lane : EachLane(lanes)) {
    Mask equal = 0;
    for (int other = 0; other < kWarpSize; ++other)
      equal |= kLaneBits[other] & -Mask(values[other] == values[lane]);
    const Mask group = members(warp, in, lane);
    const bool all = (equal & group) == group;
    unanimous |= Mask{all} << lane;
    warp.values<uint32_t>(in.dst[0])[lane] = in.mode && !all ? 0 : equal & group;
  }
  if (in.dst[1] != kZero) set_predicate(warp, in.dst[1], lanes, unanimous);
}

enum class LaneReduction { Add, Min, Max, And, Or, Xor };

// `immediate` is the sign bit for signed values: flipping it lets them compare as unsigned.
void reduce(Warp& warp, const Instruction& in, Mask lanes) {
  const Row values = warp.rows[in.src[0]];
  const uint32_t bias = in.immediate;
  spoil_results(warp, in, lanes);
  Mask reduced = 0;
  uint32_t total = 0;
  for (int lane : EachLane(lanes)) {
    if (const Mask group = members(warp, in, lane); group && group != reduced) {
      reduced = group;
      total = values.lane[first_lane(group)];
      for (int other : EachLane(group & (group - 1))) {
        const uint32_t value = values.lane[other];
        switch (LaneReduction(in.mode)) {
          case LaneReduction::Add: total += value; break;
          case LaneReduction::Min: total = std::min(total ^ bias, value ^ bias) ^ bias; break;
          case LaneReduction::Max: total = std::max(total ^ bias, value ^ bias) ^ bias; break;
          case LaneReduction::And: total &= value; break;
          case LaneReduction::Or: total |= value; break;
          default: total ^= value;
        }
      }
    }
    warp.values<uint32_t>(in.dst[0])[lane] = total;
  }
}

// Of these instructions, only this one orders memory.
void sync_lanes(Warp& warp, const Instruction& in, Mask lanes) {
  const Mask group = members(warp, in, first_lane(lanes));
  // As at a block's barrier, members that have exited count as having come.
  const Mask named = warp.values<uint32_t>(in.src[1])[first_lane(lanes)];
  warp.block.ordering.sync_lanes(warp.index, warp.to_order(group | (named & ~warp.live)));
  if (const Mask rest = lanes & (lanes - 1) & ~group) sync_lanes(warp, in, rest);
}

// The lowest lane, so the same one every time.
void elect(Warp& warp, const Instruction& in, Mask lanes) {
  Mask elected = 0;
  for (int lane : EachLane(lanes)) {
    const int leader = first_lane(members(warp, in, lane) | lane_bit(lane));
    warp.values<uint32_t>(in.dst[0])[lane] = leader, elected |= Mask{leader == lane} << lane;
  }
  set_predicate(warp, in.dst[1], lanes, elected);
  for (const Reg reg : {in.dst[0], in.dst[1]}) warp.undefined[reg] &= ~lanes;
}

void active_mask(Warp& warp, const Instruction& in, Mask lanes) {
  for (int lane : EachLane(lanes)) warp.values<uint32_t>(in.dst[0])[lane] = lanes;
  warp.undefined[in.dst[0]] &= ~lanes;
}

// The member mask is the last operand.
Instruction begin_collective(Lowering& to, Handler run, size_t mask_operand) {
  to.need("sync");
  to.branch_on_guard();
  Instruction collective = to.step(run);
  collective.src[1] = to.read(mask_operand, Type::B32);
  return collective;
}

// `d`, or `d|p`.
void finish_collective(Lowering& to, Instruction collective, RegKind kind, bool may_be_pair) {
  const Operand& destination = to.operand(0);
  const bool is_pair = may_be_pair && destination.kind == Operand::Pair;
  collective.dst[0] = to.target(is_pair ? destination.elements[0] : destination, kind);
  if (is_pair) collective.dst[1] = to.target(destination.elements[1], RegKind::Predicate);
  to.builder.end_block(Ending::Collective, collective);
}

void lower_shfl(Lowering& to) {
  const Handler modes[] = {vectorised<shuffle<kUp>>(), vectorised<shuffle<kDown>>(),
                           vectorised<shuffle<kButterfly>>(), vectorised<shuffle<kIndex>>()};
  const int mode = to.need_one({"up", "down", "bfly", "idx"});
  const Type type = to.take_type({Type::B32});
  Instruction step = begin_collective(to, modes[mode], 4);
  step.is_butterfly = mode == kButterfly;
  step.src[0] = to.read(1, type);
  step.src[2] = to.read(2, type);
  step.src[3] = to.read(3, type);
  finish_collective(to, step, RegKind::Narrow, true);
}

void lower_vote(Lowering& to) {
  Instruction step = begin_collective(to, vote, 2);
  step.mode = to.need_one({"all", "any", "uni", "ballot"});
  step.src[0] = to.read(1, Type::Pred);
  finish_collective(to, step,
                    kind_of(to.take_type({step.mode == kBallot ? Type::B32 : Type::Pred})), false);
}

void lower_match(Lowering& to) {
  Instruction step = begin_collective(to, vectorised<match>(), 2);
  const Type type = to.take_type({Type::B32, Type::B64});
  step.mode = to.need_one({"any", "all"});
  step.immediate = bytes_of(type);
  step.src[0] = to.read(1, type);
  finish_collective(to, step, RegKind::Narrow, step.mode);
}

void lower_redux(Lowering& to) {
  Instruction step = begin_collective(to, reduce, 2);
  const Type type = to.take_type({Type::B32, Type::U32, Type::S32});
  step.mode = to.need_one({"add", "min", "max", "and", "or", "xor"});
  step.immediate = is_signed(type) ? 0x80000000 : 0;
  step.src[0] = to.read(1, type);
  finish_collective(to, step, RegKind::Narrow, false);
}

void lower_elect(Lowering& to) {
  if (to.operand(0).kind != Operand::Pair) to.malformed("it needs a predicate for its result");
  finish_collective(to, begin_collective(to, elect, 1), RegKind::Narrow, true);
}

void lower_activemask(Lowering& to) {
  const Type type = to.take_type({Type::B32});
  to.result(type, to.apply({active_mask, RegKind::Narrow, Flow::Own}, {}));
}

void lower_barrier(Lowering& to) {
  if (to.take("warp"))
    return to.builder.end_block(Ending::Collective, begin_collective(to, sync_lanes, 0));
  if (to.take("cluster")) return lower_cluster_barrier(to);
  to.take("cta");
  to.branch_on_guard();
  Instruction barrier = to.step(nullptr);
  barrier.immediate = to.take("aligned") || to.statement.opcode == "bar";
  barrier.mode = to.need_one({"sync", "arrive", "red"});
  const bool reduces = BarrierMode(barrier.mode) == BarrierMode::Count;
  size_t next = reduces;
  barrier.src[0] = to.read(next++, Type::U32);
  if (to.operand_count() > next + reduces || BarrierMode(barrier.mode) == BarrierMode::Arrive) {
    barrier.src[1] = to.read(next++, Type::U32);
  }
  if (reduces) {
    barrier.mode += to.need_one({"popc", "and", "or"});
    const Type type =
        to.take_type({BarrierMode(barrier.mode) == BarrierMode::Count ? Type::U32 : Type::Pred});
    barrier.src[2] = to.read(next, Type::Pred);
    barrier.dst[0] = to.target(to.operand(0), kind_of(type));
  }
  to.builder.end_block(Ending::Barrier, barrier);
}

}  // namespace

void emit_warp_barrier(Lowering& to) {
  to.branch_on_guard();
  Instruction barrier = to.step(sync_lanes);
  barrier.src[1] = to.constant(kAllLanes);
  to.builder.end_block(Ending::Collective, barrier);
}

Opcodes collective_opcodes() {
  return {{"elect", lower_elect},     {"shfl", lower_shfl},
          {"vote", lower_vote},       {"match", lower_match},
          {"redux", lower_redux},     {"bar", lower_barrier},
          {"barrier", lower_barrier}, {"activemask", lower_activemask}};
}

}  // namespace kernelproof::sim::ptx
