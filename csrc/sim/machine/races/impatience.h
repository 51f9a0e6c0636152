// A loop that waits may give up after a billion polls, or a minute. A device may take that long,
// but a rehearsal cannot, so this skips the turns in which only counters and clocks move on.
#pragma once

#include <functional>
#include <vector>

#include "sim/machine/races/ordering.h"

namespace kernelproof::sim {

// Of one warp.
class Impatience {
 public:
  // The numbers that the loop may compare a counter with. It skips past none of them.
  using Limits = std::function<std::vector<uint32_t>()>;

  // Each time that the warp comes to a poll, in a rehearsal that hurries.
  void at_poll(BlockContext& block, const Ordering& ordering, uint32_t site, uint32_t* registers,
               size_t words, const Limits& limits);

 private:
  uint32_t site_ = 0, other_sites_ = 0, turns_ = 0, skips_ = 0;
  uint64_t block_ = 0, news_ = 0, skipped_ = 0;
  std::vector<uint32_t> last_, strides_;  // the registers at the last turn, and what that added
};

}  // namespace kernelproof::sim
