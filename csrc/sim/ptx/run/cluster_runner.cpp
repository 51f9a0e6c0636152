#include "sim/ptx/run/cluster_runner.h"

#include <deque>
#include <utility>

#include "sim/ptx/run/block_runner.h"

namespace kernelproof::sim::ptx {
namespace {

class ClusterRunner final : public BlockRunner {
 public:
  // The context's index counts clusters.
  ClusterRunner(BlockContext& context, const Program& program, const Arguments& arguments)
      : context_(context) {
    cluster_.is_addressed = program.target >= 90;
    const uint32_t size = context.launch.shape.cluster.volume();
    for (uint32_t rank = 0; rank < size; ++rank) {
      BlockContext& own = size == 1 ? context : contexts_.emplace_back(context);
      blocks_.push_back(make_block_runner(own, cluster_, program, arguments));
    }
  }

  void begin() override {
    const LaunchShape& shape = context_.launch.shape;
    cluster_.at_barrier[0] = cluster_.at_barrier[1] = {};
    for (uint32_t rank = 0; rank < contexts_.size(); ++rank) {
      contexts_[rank].index = shape.block_in(context_.index, rank);
    }
    for (const auto& block : blocks_) block->begin();
  }

  Slice run_slice() override {
    Slice all{0, true};
    for (size_t rank = 0; rank < blocks_.size(); ++rank) {
      if (cluster_.blocks[rank]->has_exited) continue;
      const Slice own = blocks_[rank]->run_slice();
      all = {all.instructions + own.instructions, all.finished && own.finished};
    }
    for (BlockContext& own : contexts_) {
      context_.polled |= own.polled, context_.polled_afar |= own.polled_afar;
      context_.progressed |= own.progressed, context_.paused |= own.paused;
      context_.accesses += own.accesses;
      own.begin_slice();
    }
    if (!all.finished) check_for_deadlock();
    return all;
  }

  Position position() const override {
    size_t rank = 0;
    while (cluster_.blocks[rank]->has_exited) ++rank;
    return blocks_[rank]->position();
  }

  void flush_counters() override {
    for (const auto& block : blocks_) block->flush_counters();
  }

 private:
  // Of the warps that wait, one whose barrier lacks bytes says most.
  void check_for_deadlock() {
    const Warp* witness = nullptr;
    const MemoryBarrier* barrier = nullptr;
    for (const BlockState* block : cluster_.blocks) {
      for (const Warp* warp : block->warps) {
        if (!warp->can_run) continue;
        if (!warp->waits_in_vain()) return;
        const auto found = block->memory_barriers.find(warp->awaited);
        const MemoryBarrier* own = found == block->memory_barriers.end() ? nullptr : &found->second;
        if (!witness || (own && (!barrier || (own->bytes && !barrier->bytes))))
          witness = warp, barrier = own;
      }
    }
    if (!witness) return;
    witness->fail(FindingKind::BarrierDivergence, witness->wait_site, first_lane(witness->live),
                  barrier ? "the thread waits for ever at an mbarrier that " + barrier->lack()
                          : "the thread waits here for threads that never come");
  }

  BlockContext& context_;
  Cluster cluster_;
  std::deque<BlockContext> contexts_;  // unless it is one block
  std::vector<std::unique_ptr<BlockRunner>> blocks_;
};

}  // namespace

std::unique_ptr<BlockRunner> make_cluster_runner(BlockContext& context, const Program& program,
                                                 const Arguments& arguments) {
  return std::make_unique<ClusterRunner>(context, program, arguments);
}

}  // namespace kernelproof::sim::ptx
