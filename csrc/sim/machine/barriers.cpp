#include "sim/machine/barriers.h"

namespace kernelproof::sim {

void Barriers::begin_block(uint32_t warps) {
  for (int index : EachLane(in_use_)) barriers_[index] = {};
  in_use_ = 0;
  running_ = low_bits(warps);
}

void Barriers::arrive(uint32_t index, const Arrival& arrival) {
  Barrier& barrier = barriers_[index];
  in_use_ |= 1u << index;
  barrier.arrived |= 1u << arrival.warp;
  barrier.waiting |= uint32_t{arrival.waits} << arrival.warp;
  barrier.arrivals += 1;
  barrier.expected_warps = arrival.expected_warps;
  barrier.threads += arrival.threads;
  barrier.votes += arrival.votes;
  if (arrival.expected_warps) ordering_.release(arrival.warp, Ordering::kWholeWarp, barrier.known);
}

std::optional<Barriers::Release> Barriers::release() {
  for (int index : EachLane(in_use_)) {
    Barrier& barrier = barriers_[index];
    if (barrier.expected_warps ? barrier.arrivals < barrier.expected_warps
                               : (running_ & ~barrier.arrived) != 0) {
      continue;
    }
    if (barrier.waiting == running_ || !barrier.expected_warps) {
      ordering_.sync_block();
    } else {
      for (int warp : EachLane(barrier.waiting)) {
        ordering_.acquire(warp, Ordering::kWholeWarp, barrier.known);
      }
    }
    const Release release{barrier.waiting, barrier.threads, barrier.votes};
    barrier = {};
    in_use_ &= ~(1u << index);
    return release;
  }
  return {};
}

}  // namespace kernelproof::sim
