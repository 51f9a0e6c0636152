// Clusters of blocks, a grid that starts before the last has ended, and setmaxnreg.
#include "sim/machine/text.h"
#include "sim/ptx/isa/isa.h"
#include "sim/ptx/isa/mbarrier.h"
#include "sim/ptx/isa/transfer.h"

namespace kernelproof::sim::ptx {
namespace {

// Even a relaxed arrival orders, as programs count on it for the initialisation of mbarriers.
void arrive_in_cluster(Warp& warp, const Instruction&, Mask) {
  BlockState& own = warp.block;
  const uint32_t parity = ++warp.cluster_arrivals % 2;
  own.ordering.release(warp.index, Ordering::kWholeWarp, own.at_cluster_barrier[parity]);
  if (own.cluster.blocks.size() == 1) return;
  own.ordering.release_afar(warp.index, Ordering::kWholeWarp, own.cluster.at_barrier[parity]);
}

void test_cluster_barrier(Warp& warp, const Instruction& in, Mask) {
  BlockState& own = warp.block;
  bool is_open = true;
  for (const BlockState* block : own.cluster.blocks) {
    for (const Warp* other : block->warps) {
      is_open &= !other->live || other->cluster_arrivals >= warp.cluster_arrivals;
    }
  }
  warp.answer_wait(in, is_open);
  if (!is_open) return;
  const uint32_t parity = warp.cluster_arrivals % 2;
  own.ordering.acquire(warp.index, Ordering::kWholeWarp, own.at_cluster_barrier[parity]);
  own.ordering.acquire(warp.index, Ordering::kWholeWarp, own.cluster.at_barrier[parity]);
}

template <class T>
T in_rank(T address, uint32_t rank) {
  return (address & ~T{0xFFu << kRankShift}) | T{std::min(rank, 0xFEu) + 1} << kRankShift;
}

uint32_t rank_at(uint32_t address, uint32_t own) {
  return address >> kRankShift ? (address >> kRankShift) - 1 : own;
}

void lower_mapa(Lowering& to) {
  to.take("shared::cluster");
  const Type type = to.take_type({Type::U32, Type::U64});
  const Op op = type == Type::U32 ? lanewise<in_rank<uint32_t>>() : lanewise<in_rank<uint64_t>>();
  to.result(type, to.apply(op, {to.read(1, type), to.read(2, Type::U32)}));
}

void lower_getctarank(Lowering& to) {
  to.take("shared::cluster");
  to.take_type({Type::U32, Type::U64});
  const Reg own = read_special_register(to, "%cluster_ctarank");
  to.result(Type::U32, to.apply(lanewise<rank_at>(), {to.read(1, Type::U32), own}));
}

// src[0] is the place, the next are `mode` words, and src[kCounter] counts their bytes.
constexpr int kCounter = 5;

void send_words(Warp& warp, const Instruction& in, Mask lanes) {
  for (const Reg reg : in.src) lanes = require_defined(warp, in.site, reg, lanes, "is sent");
  for (int lane : EachLane(lanes)) {
    const uint32_t place = warp.value(in.src[0], lane), bytes = 4 * in.mode;
    BlockState* const owner = block_of_rank(warp, in.site, lane, rank_of(warp, place));
    if (!owner) return;
    const uint32_t counter = warp.value(in.src[kCounter], lane) & kWithinBlock;
    MemoryBarrier* const barrier = find_barrier(warp, in.site, lane, *owner, counter);
    if (!barrier) return;
    Payload payload;
    for (int word = 0; word < in.mode; ++word) {
      std::memcpy(payload.bytes + 4 * word, warp.values<uint32_t>(in.src[1 + word]) + lane, 4);
    }
    const uint64_t addresses[kWarpSize] = {place & kWithinBlock};
    Access write{in.site, warp.first_thread + lane, 1, addresses, bytes, kAsync | kBulk};
    write.lanes = warp.block.shared.store(write, payload, owner->shared);
    barrier->copies.emplace_back(write, 0);
    count_bytes(*owner, *barrier, -int64_t{bytes});
  }
}

void await_grid(Warp& warp, const Instruction&, Mask) {
  BlockContext& block = warp.block.context;
  block.has_awaited_grid = true;
  if (!block.has_launched_dependents) block.launch.awaits_before_its_dependents = true;
}

void launch_dependents(Warp& warp, const Instruction&, Mask) {
  warp.block.context.has_launched_dependents = true;
}

void lower_griddepcontrol(Lowering& to) {
  if (to.need_one({"wait", "launch_dependents"}) == 0) return to.emit(to.step(await_grid));
  to.builder.linker.program.listing->habits.launches_dependents = true;
  to.emit(to.step(launch_dependents));
}

// PTX has as many registers as it likes.
void lower_setmaxnreg(Lowering& to) {
  to.need_one({"inc", "dec"});
  for (const char* modifier : {"sync", "aligned", "u32"}) to.need(modifier);
  const uint64_t count = to.integer(0);
  if (count % 8 || count < 24 || count > 256)
    to.malformed("it must be a multiple of 8 from 24 to 256");
}

}  // namespace

void lower_cluster_barrier(Lowering& to) {
  to.take("aligned");
  to.choose({"release", "relaxed", "acquire"});
  const bool waits = to.need_one({"arrive", "wait"});
  to.converge();
  waits ? emit_wait(to, to.step(test_cluster_barrier)) : to.emit(to.step(arrive_in_cluster));
}

void lower_async_store(Lowering& to) {
  to.take("weak"), to.need("shared::cluster"), to.need("mbarrier::complete_tx::bytes");
  const size_t count = 1 << (1 + to.choose({"v2", "v4"}));
  const Type type = to.take_type();
  const uint32_t words = bytes_of(type) / 4;
  if (!words || count * words > 4) to.unsupported();
  Instruction step = to.step(send_words);
  for (const Operand& element : to.elements(1, count)) {
    const Reg value = to.read(element, type);
    for (uint32_t word = 0; word < words; ++word)
      step.src[++step.mode] = unpack(to, value, word, 4);
  }
  step.src[0] = read_address(to, to.operand(0), Space::Shared);
  step.src[kCounter] = read_address(to, to.operand(2), Space::Shared);
  to.emit(step);
}

Opcodes cluster_opcodes() {
  return {{"mapa", lower_mapa},
          {"getctarank", lower_getctarank},
          {"griddepcontrol", lower_griddepcontrol},
          {"setmaxnreg", lower_setmaxnreg}};
}

}  // namespace kernelproof::sim::ptx
