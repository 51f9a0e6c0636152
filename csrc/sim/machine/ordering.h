// Which earlier accesses each thread of a block has synchronised with.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "sim/machine/device_model.h"
#include "sim/machine/lanes.h"

namespace kernelproof::sim {

// Who made an access, and when. The time is in the high bits, so stamps compare by age.
using Stamp = uint32_t;
constexpr Stamp kStampThread = kMaxBlockThreads - 1;
constexpr Stamp kStampStrong = 1 << 10;
constexpr Stamp kStampWholeWarp = 1 << 11;
constexpr Stamp kStampTick = 1 << 12;
constexpr Stamp kStampInFlight = -kStampTick;  // the end of time: nothing comes after it

// For each warp, the time before which its accesses are known to be complete.
using WarpClocks = std::array<Stamp, kMaxBlockWarps>;

// Time advances at every synchronisation and runs on from block to block, so starting a block
// costs no more than a barrier.
class Ordering {
 public:
  explicit Ordering(uint32_t warp_size) : warp_shift_(first_lane(warp_size)) {}

  Stamp now() const { return now_; }
  bool exhausted() const { return now_ >= kStampInFlight - 2 * kStampTick; }
  void restart() { *this = Ordering(1u << warp_shift_); }

  uint32_t warp_of(Stamp stamp) const { return (stamp & kStampThread) >> warp_shift_; }
  bool before_barrier(Stamp stamp) const { return stamp < last_barrier_; }
  bool precedes(Stamp earlier, uint32_t thread) const {
    return before_barrier(earlier) || precedes_since_barrier(earlier, thread);
  }

  void sync_block();
  void sync_warp(uint32_t warp) { seen_[warp][warp] = tick(); }
  void sync_lanes(uint32_t warp, LaneMask lanes);

  // The two halves of a barrier between some of the warps, or of a hand-over through a flag.
  void release(uint32_t warp, WarpClocks& into);
  void acquire(uint32_t warp, const WarpClocks& from);

 private:
  Stamp tick() { return now_ += kStampTick; }
  bool precedes_since_barrier(Stamp earlier, uint32_t thread) const;

  uint32_t warp_shift_;
  Stamp now_ = kStampTick;
  Stamp last_barrier_ = kStampTick;
  std::array<WarpClocks, kMaxBlockWarps> seen_{};
  std::vector<Stamp> lanes_seen_;  // [thread][lane of its warp]; empty until part of a warp syncs
};

}  // namespace kernelproof::sim
