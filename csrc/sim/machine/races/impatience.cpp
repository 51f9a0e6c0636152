#include "sim/machine/races/impatience.h"

namespace kernelproof::sim {
namespace {

constexpr uint32_t kLongestUnrolling = 64;  // in polls
// A loop whose registers do not step evenly by then computes, and only looks for a request to stop.
constexpr uint32_t kTurnsOfAComputation = 6;
constexpr uint32_t kMostSkipsOfAWait = 256, kMostSkips = 2048;
constexpr uint64_t kFirstSkip = 16, kMostPolls = uint64_t{1} << 33;

// How many turns it takes a counter to come up to the nearest limit.
uint64_t turns_to_a_limit(uint32_t counter, int32_t stride, const std::vector<uint32_t>& limits) {
  uint32_t nearest = UINT32_MAX;
  for (const uint32_t limit : limits) {
    nearest = std::min(nearest, stride > 0 ? limit - counter : counter - limit);
  }
  return nearest / std::abs(int64_t{stride});
}

}  // namespace

void Impatience::at_poll(BlockContext& block, const Ordering& ordering, uint32_t site,
                         uint32_t* registers, size_t words, const Limits& limits) {
  if (site != site_ && block_ == block.index && ++other_sites_ < kLongestUnrolling) return;
  const bool is_same_wait = site == site_ && block_ == block.index;
  if (!is_same_wait) skips_ = skipped_ = 0;
  const uint32_t polls_of_a_turn = std::exchange(other_sites_, 0) + 1;
  site_ = site, block_ = block.index;
  if (std::exchange(news_, ordering.news()) != news_ || !is_same_wait) return void(turns_ = 0);
  Rehearsal& rehearsal = *block.launch.rehearsal;
  if (skips_ == kMostSkipsOfAWait || rehearsal.skips == kMostSkips || skipped_ > kMostPolls) return;

  last_.resize(words), strides_.resize(words);
  bool is_steady = ++turns_ > 2;
  for (size_t at = 0; at < words; ++at) {
    const uint32_t stride = registers[at] - std::exchange(last_[at], registers[at]);
    is_steady &= std::exchange(strides_[at], stride) == stride;
  }
  if (!is_steady && turns_ > kTurnsOfAComputation && rehearsal.waits_for_the_end) {
    block.progressed = true, rehearsal.skipped_polls += polls_of_a_turn;
  }
  if (!is_steady) return;

  std::set<std::pair<uint32_t, uint32_t>> counters;  // and their strides
  std::vector<uint32_t> ends = limits();
  for (size_t at = 0; at < words; ++at) {
    if (!strides_[at] || !counters.emplace(registers[at], strides_[at]).second) continue;
    ends.erase(std::remove(ends.begin(), ends.end(), registers[at]), ends.end());
  }
  ends.insert(ends.end(), {0u, 1u << 31});
  uint64_t turns = skipped_ + kFirstSkip;
  for (const auto& [counter, stride] : counters) {
    turns = std::min(turns, turns_to_a_limit(counter, stride, ends));
  }
  turns -= turns > 0;  // the loop's own test has to see the limit
  for (size_t at = 0; at < words; ++at) registers[at] += turns * strides_[at];
  turns_ = 0, skipped_ += turns, ++skips_, ++rehearsal.skips;
  rehearsal.skipped_polls += turns * polls_of_a_turn;
  block.progressed = true;
}

}  // namespace kernelproof::sim
