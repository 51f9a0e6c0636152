#include "sim/cdna/run/divergence.h"

#include "sim/cdna/run/wave.h"

namespace kernelproof::sim::cdna {
namespace {

void report_other_barrier(const Wave& wave, int lane, const Instruction& missed,
                          const Instruction& reached) {
  wave.report(FindingKind::BarrierDivergence, missed, lane,
              "the thread does not reach this barrier, but the one at " +
                  wave.block.program.listing->locate(reached.site));
}

constexpr const char* kWentPast = "the thread went past this barrier while others wait at it";

}  // namespace

void Divergence::note_arrival(const Wave& wave, const Instruction& barrier) {
  History& history = histories_[wave.index];
  if (const LaneMask late = history.absent & wave.exec()) {
    report_other_barrier(wave, first_lane(late), *history.barrier, barrier);
  }
  history = {&barrier, wave.exec() ? wave.live & ~wave.exec() : 0};
}

void Divergence::note_release(const std::deque<Wave>& waves) {
  const Instruction* barrier = nullptr;
  for (const Wave& wave : waves) {
    if (wave.state != Wave::State::AtBarrier) continue;
    const Instruction* own = histories_[wave.index].barrier;
    if (!barrier) barrier = own;
    if (own != barrier && !wave.block.program.staggers_waves) {
      report_other_barrier(wave, 0, *barrier, *own);
    }
  }
  for (const Wave& wave : waves) {
    History& history = histories_[wave.index];
    if (!barrier || !history.store || (suspects_ >> wave.index & 1)) continue;
    history.barrier = barrier;
    suspects_ |= 1u << wave.index;
  }
}

void Divergence::note_store(const Wave& wave, const Instruction& store) {
  History& history = histories_[wave.index];
  const LaneMask lanes = wave.exec() & wave.live;
  if (!lanes) return;
  if ((lanes & history.absent) && (lanes & ~history.absent)) {
    wave.report(FindingKind::BarrierDivergence, *history.barrier,
                first_lane(lanes & history.absent), kWentPast);
  }
  for (int index : EachLane(suspects_)) {
    const History& other = histories_[index];
    if (other.store != &store) continue;
    wave.block.context.report(FindingKind::BarrierDivergence, other.barrier->site,
                              index * kLanes + other.storing_lane, {}, kWentPast);
  }
  history.store = &store;
  history.storing_lane = first_lane(lanes);
}

}  // namespace kernelproof::sim::cdna
