// Finds barriers that only some threads of a block reach.
//
// The hardware counts waves, whatever their lanes do, and goes on without those that have ended.
// That is sound for threads that returned before the barrier, but not for those that went around
// it. Machine code merges both into one exit, so they are told apart by what they do next: those
// that went around it make a store that the others make after it.
#pragma once

#include <deque>

#include "sim/cdna/instruction.h"
#include "sim/machine/device_model.h"

namespace kernelproof::sim::cdna {

class Divergence {
 public:
  void begin_block() { histories_ = {}, suspects_ = 0; }
  void note_arrival(const Wave& wave, const Instruction& barrier);
  void note_release(const std::deque<Wave>& waves);
  void note_store(const Wave& wave, const Instruction& store);

 private:
  struct History {
    const Instruction* barrier;  // the last that it came to; once it has ended, the first it missed
    LaneMask absent;             // from that barrier
    const Instruction* store;    // its last since then
    int storing_lane;
  };

  std::array<History, kMaxBlockThreads / kLanes> histories_{};
  uint32_t suspects_ = 0;  // waves that stored and ended while others waited
};

}  // namespace kernelproof::sim::cdna
