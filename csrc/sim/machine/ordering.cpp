#include "sim/machine/ordering.h"

#include <algorithm>

namespace kernelproof::sim {

void Ordering::sync_block() { last_barrier_ = tick(); }

void Ordering::sync_lanes(uint32_t warp, LaneMask lanes) {
  const uint32_t size = 1u << warp_shift_;
  lanes_seen_.resize(kMaxBlockThreads * size);
  Stamp* const clocks = &lanes_seen_[warp * size * size];

  // Each member learns what any of them knew.
  Stamp joined[kMaxLanes] = {};
  for (int member : EachLane(lanes)) {
    for (uint32_t lane = 0; lane < size; ++lane) {
      joined[lane] = std::max(joined[lane], clocks[member * size + lane]);
    }
  }
  tick();
  for (int member : EachLane(lanes)) joined[member] = now_;
  for (int member : EachLane(lanes)) std::copy_n(joined, size, clocks + member * size);
}

void Ordering::release(uint32_t warp, WarpClocks& into) {
  for (uint32_t other = 0; other < kMaxBlockWarps; ++other) {
    into[other] = std::max(into[other], seen_[warp][other]);
  }
  into[warp] = tick();
}

void Ordering::acquire(uint32_t warp, const WarpClocks& from) {
  for (uint32_t other = 0; other < kMaxBlockWarps; ++other) {
    // Clocks released before a restart would lie in the future.
    seen_[warp][other] = std::max(seen_[warp][other], std::min(from[other], now_));
  }
}

bool Ordering::precedes_since_barrier(Stamp earlier, uint32_t thread) const {
  if (earlier >= kStampInFlight) return false;
  const uint32_t other = earlier & kStampThread, warp = warp_of(thread);
  if (other == thread || earlier < seen_[warp][warp_of(other)]) return true;
  if (warp_of(other) != warp) return false;
  if (earlier & kStampWholeWarp) return true;
  const uint32_t lane = other - (warp << warp_shift_);
  return !lanes_seen_.empty() && earlier < lanes_seen_[(thread << warp_shift_) + lane];
}

}  // namespace kernelproof::sim
