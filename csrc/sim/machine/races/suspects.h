// Barriers and streams order two accesses in every run. A flag may do so only in this one, as when
// a lock happened to be free. Such pairs are suspects, and each says how it could be made to race:
// the thread of the earlier access has to be late with whatever it signals next.
#pragma once

#include <map>
#include <set>
#include <tuple>
#include <vector>

#include "sim/machine/races/clock.h"

namespace kernelproof::sim {

// From this point on, those threads signal only while all others wait.
struct Delay {
  static constexpr int kWholeBlock = -1;
  static constexpr Time kTheEnd = UINT32_MAX;

  uint32_t task;  // its number among those that are rehearsed together, and 0 for one alone
  uint32_t block = 0;
  Time time = kTheEnd;
  int warp = kWholeBlock;

  bool operator<(const Delay& other) const {
    return std::tie(task, block, time, warp) <
           std::tie(other.task, other.block, other.time, other.warp);
  }
};

class Suspects {
 public:
  // The two numbers stand for the instructions.
  void note(uint64_t earlier, uint64_t later, Delay delay) {
    std::set<Delay>& delays = by_pair_[{earlier, later}];
    if (delays.size() < kMostOfAPair) delays.insert(delay);
  }
  bool empty() const { return by_pair_.empty(); }

  // Round by round, each has one more delay for each pair of instructions. Rare pairs come first,
  // since what a lock guards meets at every turn, and a mistake beside it seldom.
  std::vector<std::vector<Delay>> in_rounds() const;

 private:
  static constexpr size_t kMostOfAPair = 256;

  std::map<std::pair<uint64_t, uint64_t>, std::set<Delay>> by_pair_;
};

}  // namespace kernelproof::sim
