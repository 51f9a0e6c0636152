// The barriers of one block. A warp arrives once all its live lanes have.
#pragma once

#include <array>
#include <optional>

#include "sim/machine/races/ordering.h"

namespace kernelproof::sim {

class Barriers {
 public:
  static constexpr uint32_t kCount = 16;

  struct Arrival {
    uint32_t warp;
    uint32_t expected_warps;  // 0 for every warp that is still running
    bool waits;
    uint32_t threads, votes;
  };

  struct Release {
    uint32_t warps;  // those that were waiting
    uint32_t threads, votes;
  };

  explicit Barriers(Ordering& ordering) : ordering_(ordering) {}

  void begin_block(uint32_t warps);
  void arrive(uint32_t barrier, const Arrival& arrival);
  void retire(uint32_t warp) { running_ &= ~(1u << warp); }
  uint32_t running() const { return running_; }

  // Opens one barrier that is complete, if there is one, and orders the accesses around it.
  std::optional<Release> release();

 private:
  struct Barrier {
    uint32_t arrived = 0, waiting = 0;  // sets of warps
    uint32_t arrivals = 0, expected_warps = 0;
    uint32_t threads = 0, votes = 0;
    Knowledge known;
  };

  Ordering& ordering_;
  std::array<Barrier, kCount> barriers_;
  uint32_t in_use_ = 0;
  uint32_t running_ = 0;
};

}  // namespace kernelproof::sim
