// One run of some launches in another order than the real one, of which only the races are kept.
#pragma once

#include <unordered_map>
#include <utility>

#include "sim/machine/races/touch.h"

namespace kernelproof::sim {

class Rehearsal {
 public:
  enum Order {
    Backwards,     // the last blocks, warps and lanes go first, each as far as it can
    Forwards,      // the first do
    Mixed,         // another block or warp goes on before each signal, and so between two locks too
    LateAtFirst,   // forwards, but the first signal after a release waits until all others do
    LateAtSecond,  // the second does, as the first may only draw a ticket
  };

  explicit Rehearsal(Order order) : order(order) {}

  // What stands in for the allocation, with the sectors of this access filled in. Neither the
  // program nor a host that polls can see what is stored there.
  const Allocation& copy_of(const Allocation& allocation, const Placed& placed);

  bool has_straggler() const { return order == LateAtFirst || order == LateAtSecond; }

  const Order order;
  bool has_paused = false;  // before a signal
  bool has_rounds = false;  // a block has released and signalled more than once
  bool uses_host_memory = false;

 private:
  static constexpr uint64_t kChunkBytes = 256;

  struct Copy {
    explicit Copy(const Allocation& original);
    void fill(const Allocation& original, uint64_t chunk);

    Allocation allocation;
    ZeroedArray<bool> is_filled;  // by chunk
  };

  std::unordered_map<uint32_t, Copy> copies_;  // by the allocation's serial
};

}  // namespace kernelproof::sim
