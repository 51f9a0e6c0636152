#include "sim/ptx/run/warp.h"

#include <utility>

#include "sim/machine/text.h"

namespace kernelproof::sim::ptx {
namespace {

std::vector<AddressRange> shared_ranges(const Program& program, const Arguments& arguments) {
  std::vector<AddressRange> ranges = program.shared_variables;
  const uint64_t dynamic = program.dynamic_shared_address, bytes = arguments.dynamic_shared_bytes;
  if (bytes) ranges.push_back({dynamic, dynamic + bytes});
  return ranges;
}

}  // namespace

std::string MemoryBarrier::lack() const {
  if (pending) return text({"lacks ", pending, " of its ", expected, " arrivals"});
  return text(
      {"expects ", std::abs(bytes), bytes > 0 ? " more" : " fewer", " bytes than were copied"});
}

BlockState::BlockState(BlockContext& context, Cluster& cluster, const Program& program,
                       const Arguments& arguments)
    : context(context),
      cluster(cluster),
      rank(cluster.blocks.size()),
      program(program),
      arguments(arguments),
      ordering(context),
      global(context, ordering),
      shared(context, ordering, shared_ranges(program, arguments)),
      local(context, program.local_bytes) {
  cluster.blocks.push_back(this);
}

Warp::Warp(BlockState& block, uint32_t index)
    : block(block),
      index(index),
      first_thread(index * kWarpSize),
      rows(new Row[block.program.kinds.size()]()),
      undefined(block.program.kinds.size()),
      undefined_bits(new Row[block.program.kinds.size()]),
      origin(block.program.kinds.size()) {
  block.warps.push_back(this);
}

void Warp::note_wait(uint32_t site, bool has_ended) {
  if (has_ended) ++block.cluster.changes;
  const bool is_news = std::exchange(changes_seen, block.cluster.changes) != block.cluster.changes;
  failed_waits = is_news ? 0 : failed_waits + 1;
  wait_site = site;
}

bool Warp::waits_in_vain() const {
  constexpr uint32_t kPatience = 10'000;
  return failed_waits > kPatience && changes_seen == block.cluster.changes;
}

void Warp::answer_wait(const Instruction& in, bool has_ended) {
  predicate(in.dst[0]) = has_ended ? kAllLanes : 0;
  undefined[in.dst[0]] = 0;
  awaited = ~0u;
  note_wait(in.site, has_ended);
}

void Warp::report(FindingKind kind, uint32_t site, int lane, std::string detail) const {
  block.context.report(kind, site, first_thread + lane, {}, std::move(detail));
}

void Warp::fail(FindingKind kind, uint32_t site, int lane, std::string detail,
                Status status) const {
  report(kind, site, lane, std::move(detail));
  block.context.launch.stop(status);
}

}  // namespace kernelproof::sim::ptx
