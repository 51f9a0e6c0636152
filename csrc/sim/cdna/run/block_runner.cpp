#include "sim/cdna/run/block_runner.h"

#include <algorithm>

#include "sim/cdna/run/wave.h"

namespace kernelproof::sim::cdna {
namespace {

constexpr int64_t kWaveTurn = 10'000;  // instructions

class CdnaBlockRunner final : public BlockRunner {
 public:
  CdnaBlockRunner(BlockContext& context, const Dispatch& dispatch)
      : state_(context, dispatch), visits_(dispatch.program.code.size()) {
    const uint32_t threads = context.launch.shape.block.volume();
    for (uint32_t index = 0; index * kLanes < threads; ++index) waves_.emplace_back(state_, index);
  }

  void begin() override {
    state_.ordering.begin_block();
    state_.shared.begin_block();
    state_.local.begin_block();
    state_.divergence.begin_block();
    for (Wave& wave : waves_) wave.begin();
  }

  // Gives each wave at least one turn.
  Slice run_slice() override {
    int64_t used = 0;
    BlockContext& context = state_.context;
    const uint32_t vain_polls = state_.ordering.vain_polls();
    const auto waits = [&] {
      return state_.ordering.vain_polls() - vain_polls >= Wave::kVainPollsOfATurn;
    };
    while (used < kWaveTurn && !context.paused && !waits() && first_in(Wave::State::Running)) {
      if (context.resting && !others_can_run()) context.resting = 0;
      for (int index : context.warps_in_turn(waves_.size())) {
        if (context.launch.stopped()) return {uint64_t(used), true};
        if (context.must_end_slice()) break;
        used += waves_[index].run(context.turn_length(kWaveTurn), visits_.data());
      }
      if (!first_in(Wave::State::Running)) open_barrier();
    }
    return {uint64_t(used), !first_in(Wave::State::Running)};
  }

  Position position() const override {
    const Wave& wave = *first_in(Wave::State::Running);
    const LaneMask lanes = wave.exec() & wave.live;
    return {wave.next->site, wave.first_thread + (lanes ? first_lane(lanes) : 0)};
  }

  void flush_counters() override {
    for (size_t site = 0; site < visits_.size(); ++site) {
      state_.context.counters.sites[site].executed += visits_[site];
    }
  }

 private:
  const Wave* first_in(Wave::State state) const {
    const auto found = std::find_if(waves_.begin(), waves_.end(),
                                    [&](const Wave& wave) { return wave.state == state; });
    return found == waves_.end() ? nullptr : &*found;
  }

  bool others_can_run() const {
    return std::any_of(waves_.begin(), waves_.end(), [&](const Wave& wave) {
      return wave.state == Wave::State::Running && !(state_.context.resting >> wave.index & 1);
    });
  }

  void open_barrier() {
    state_.divergence.note_release(waves_);
    state_.ordering.sync_block();
    for (Wave& wave : waves_) {
      if (wave.state == Wave::State::AtBarrier) wave.state = Wave::State::Running;
    }
  }

  BlockState state_;
  std::vector<uint64_t> visits_;
  std::deque<Wave> waves_;
};

}  // namespace

std::unique_ptr<BlockRunner> make_block_runner(BlockContext& context, const Dispatch& dispatch) {
  return std::make_unique<CdnaBlockRunner>(context, dispatch);
}

}  // namespace kernelproof::sim::cdna
