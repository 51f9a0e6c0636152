#include "sim/ptx/run/warp.h"

namespace kernelproof::sim::ptx {
namespace {

std::vector<AddressRange> shared_ranges(const Program& program, const Arguments& arguments) {
  std::vector<AddressRange> ranges = program.shared_variables;
  const uint64_t dynamic = program.dynamic_shared_address, bytes = arguments.dynamic_shared_bytes;
  if (bytes) ranges.push_back({dynamic, dynamic + bytes});
  return ranges;
}

}  // namespace

BlockState::BlockState(BlockContext& context, const Program& program, const Arguments& arguments)
    : context(context),
      program(program),
      arguments(arguments),
      ordering(context),
      global(context, ordering),
      shared(context, ordering, shared_ranges(program, arguments)),
      local(context, program.local_bytes) {}

Warp::Warp(BlockState& block, uint32_t index)
    : block(block),
      index(index),
      first_thread(index * kWarpSize),
      rows(new Row[block.program.kinds.size()]()),
      undefined(block.program.kinds.size()),
      undefined_bits(new Row[block.program.kinds.size()]),
      origin(block.program.kinds.size()) {}

void Warp::report(FindingKind kind, uint32_t site, int lane, std::string detail) const {
  block.context.report(kind, site, first_thread + lane, {}, std::move(detail));
}

void Warp::fail(FindingKind kind, uint32_t site, int lane, std::string detail,
                Status status) const {
  report(kind, site, lane, std::move(detail));
  block.context.launch.stop(status);
}

}  // namespace kernelproof::sim::ptx
