#include "sim/ptx/run/block_runner.h"

#include <deque>

#include "sim/machine/barriers.h"
#include "sim/machine/text.h"
#include "sim/ptx/compile/block_order.h"
#include "sim/ptx/run/undefined.h"
#include "sim/ptx/run/warp_runner.h"

namespace kernelproof::sim::ptx {
namespace {

constexpr int64_t kWarpTurn = 10'000;  // instructions

class PtxBlockRunner final : public BlockRunner {
 public:
  PtxBlockRunner(BlockContext& context, Cluster& cluster, const Program& program,
                 const Arguments& arguments)
      : state_(context, cluster, program, arguments),
        barriers_(state_.ordering),
        visits_(program.blocks.size()) {
    const uint32_t threads = context.launch.shape.block.volume();
    for (uint32_t index = 0; index * kWarpSize < threads; ++index) {
      warps_.emplace_back(state_, index, visits_.data());
    }
  }

  void begin() override {
    for (WarpRunner& runner : warps_) runner.begin();
    state_.ordering.begin_block();
    state_.shared.begin_block();
    state_.shared.assume_defined(state_.program.reserved_shared);
    state_.local.begin_block();
    state_.memory_barriers.clear();
    state_.has_exited = state_.context.has_awaited_grid = false;
    state_.context.has_launched_dependents = false;
    if (state_.cluster.is_addressed) {
      std::fill_n(state_.at_cluster_barrier, 2, Knowledge{});
      std::fill(std::begin(state_.finished_products), std::end(state_.finished_products),
                Knowledge{});
    }
    barriers_.begin_block(warps_.size());
  }

  // Gives each warp at least one turn.
  Slice run_slice() override {
    const uint64_t before = state_.executed;
    for (int64_t used = 0; barriers_.running() && used < kWarpTurn;) {
      const int64_t used_before = used;
      for (int index : state_.context.warps_in_turn(warps_.size())) {
        WarpRunner& runner = warps_[index];
        if (!runner.can_run() || state_.context.must_end_slice()) continue;
        const uint32_t failed = runner.warp.failed_waits;
        used += runner.run(state_.context.turn_length(kWarpTurn));
        if (runner.warp.failed_waits == failed) runner.warp.failed_waits = 0;  // it has moved on
        if (runner.paths.empty()) barriers_.retire(runner.warp.index);
        if (runner.at_barrier()) arrive(runner);
        while (const auto release = barriers_.release()) depart(*release);
      }
      if (state_.context.must_end_slice()) break;
      if (used == used_before && !std::exchange(state_.context.resting, 0)) report_deadlock();
      if (state_.context.launch.stopped()) break;
    }
    for (WarpRunner& runner : warps_) runner.warp.can_run = runner.can_run();
    if ((state_.has_exited = !barriers_.running())) {
      state_.global.end_block(), state_.shared.end_block();
      if (!state_.context.launch.stopped()) check_copies_ended();
    }
    return {state_.executed - before, !barriers_.running()};
  }

  Position position() const override {
    const WarpRunner* chosen = &warps_[first_lane(barriers_.running())];
    for (const WarpRunner& runner : warps_) {
      if (runner.can_run() && !chosen->can_run()) chosen = &runner;
    }
    const Path* path = &chosen->paths[0];
    for (const Path& other : chosen->paths) path = other.state < path->state ? &other : path;
    return {chosen->ending_of(*path).site, chosen->warp.first_thread + first_lane(path->lanes)};
  }

  void flush_counters() override {
    for (size_t block = 0; block < visits_.size(); ++block) {
      if (!visits_[block]) continue;
      for (const uint32_t site : state_.program.blocks[block].sites) {
        state_.context.counters.sites[site].executed += visits_[block];
      }
    }
  }

 private:
  // The next block may have its shared memory.
  void check_copies_ended() {
    for (const auto& [address, barrier] : state_.memory_barriers) {
      if (!barrier.unawaited) continue;
      // More bytes than it expected, and so an early read, have most likely been reported.
      if (barrier.bytes < 0 && state_.context.launch.has_found(FindingKind::AsyncCopyNotAwaited))
        continue;
      state_.context.report(FindingKind::AsyncCopyNotAwaited, barrier.unawaited->site,
                            barrier.unawaited->thread, {}, kExitBeforeLoad);
    }
    for (const WarpRunner& runner : warps_) {
      if (runner.warp.bulk_reads.empty()) continue;
      const Transfer& read = runner.warp.bulk_reads.front();
      state_.context.report(FindingKind::AsyncCopyNotAwaited, read.site, read.thread, {},
                            "the block exits while this copy may still read its shared memory: a "
                            "cp.async.bulk.wait_group before that is missing");
    }
  }

  void arrive(WarpRunner& runner) {
    Warp& warp = runner.warp;
    const Instruction& in = runner.ending_of(runner.paths[0]);
    const int lane = first_lane(runner.paths[0].lanes);
    const uint64_t number = warp.value(in.src[0], lane), threads = warp.value(in.src[1], lane);
    if (number >= Barriers::kCount || threads % kWarpSize) {
      return warp.fail(FindingKind::BarrierDivergence, in.site, lane,
                       text({"there is no barrier ", number, " for ", threads, " threads"}));
    }
    uint32_t votes = 0;
    for (const Path& path : runner.paths) {
      const Instruction& own = runner.ending_of(path);
      for (const Reg reg : {own.src[0], own.src[1], own.src[2]}) {
        require_defined(warp, own.site, reg, path.lanes, "is an operand of a barrier");
      }
      if (own.src[2]) votes += lane_count(warp.predicate(own.src[2]) & path.lanes);
    }
    const bool waits = BarrierMode(in.mode) != BarrierMode::Arrive;
    barriers_.arrive(number, {warp.index, uint32_t(threads / kWarpSize), waits,
                              in.src[2] ? uint32_t(lane_count(warp.live)) : 0, votes});
    if (!waits) runner.leave_barrier();
  }

  void depart(const Barriers::Release& release) {
    if (!release.warps) return;
    check_everyone_came(release.warps);
    for (int index : EachLane(release.warps)) {
      WarpRunner& runner = warps_[index];
      for (const Path& path : runner.paths) {
        deliver(runner.warp, runner.ending_of(path), path.lanes, release);
      }
      runner.leave_barrier();
    }
  }

  static void deliver(Warp& warp, const Instruction& in, Mask lanes,
                      const Barriers::Release& release) {
    const BarrierMode mode = BarrierMode(in.mode);
    if (mode == BarrierMode::Count) {
      for (int lane : EachLane(lanes)) warp.values<uint32_t>(in.dst[0])[lane] = release.votes;
    } else if (mode == BarrierMode::All || mode == BarrierMode::Any) {
      const bool holds =
          mode == BarrierMode::All ? release.votes == release.threads : release.votes;
      warp.predicate(in.dst[0]) = (warp.predicate(in.dst[0]) & ~lanes) | (holds ? lanes : 0);
    }
    warp.undefined[in.dst[0]] &= ~lanes;
  }

  // Hardware lets a barrier go on without the threads that have exited. That is sound for those
  // that returned before it, but not for those that went around it, or that wait at another.
  void check_everyone_came(uint32_t waiting) {
    const WarpRunner& leader = warps_[first_lane(waiting)];
    const uint32_t block = leader.paths[0].block;
    const Instruction& barrier = leader.ending_of(leader.paths[0]);
    const bool is_for_all = barrier.src[1] == kZero, is_aligned = barrier.immediate;
    if (!is_for_all) return;
    for (const WarpRunner& runner : warps_) {
      for (const Path& path : runner.paths) {
        if (!is_aligned || path.block == block) continue;
        runner.warp.report(FindingKind::BarrierDivergence, barrier.site, first_lane(path.lanes),
                           "the thread does not reach this barrier, but the one at " +
                               state_.program.listing->locate(runner.ending_of(path).site));
      }
      for (const Path& exit : runner.exits) {
        if (!beyond(block)[exit.block]) continue;
        runner.warp.report(FindingKind::BarrierDivergence, barrier.site, first_lane(exit.lanes),
                           "the thread went past this barrier while others wait at it");
      }
    }
  }

  const std::vector<bool>& beyond(uint32_t barrier) {
    std::vector<bool>& blocks = beyond_[barrier];
    if (!blocks.empty()) return blocks;
    blocks = reachable_from(state_.program, state_.program.blocks[barrier].next);
    // If nothing but the end follows the barrier, every way out goes around it.
    for (size_t index = 0; index < blocks.size(); ++index) {
      const BasicBlock& after = state_.program.blocks[index];
      const bool only_jumps = after.ending == Ending::Jump && after.code.empty();
      if (blocks[index] && !only_jumps && !after.only_exits()) return blocks;
    }
    blocks.assign(blocks.size(), true);
    return blocks;
  }

  void report_deadlock() {
    const Position at = position();
    state_.context.report(FindingKind::BarrierDivergence, at.site, at.thread, {},
                          "the thread waits here for threads that never come");
    state_.context.launch.stop(Status::LaunchFailure);
  }

  BlockState state_;
  Barriers barriers_;
  std::vector<uint64_t> visits_;
  std::deque<WarpRunner> warps_;
  std::map<uint32_t, std::vector<bool>> beyond_;
};

}  // namespace

std::unique_ptr<BlockRunner> make_block_runner(BlockContext& context, Cluster& cluster,
                                               const Program& program, const Arguments& arguments) {
  return std::make_unique<PtxBlockRunner>(context, cluster, program, arguments);
}

}  // namespace kernelproof::sim::ptx
