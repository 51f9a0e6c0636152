#include "sim/machine/races/impatience.h"

namespace kernelproof::sim {
namespace {

constexpr uint32_t kLongestUnrolling = 64;  // in polls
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
  site_ = site, block_ = block.index, other_sites_ = 0;
  if (std::exchange(news_, ordering.news()) != news_ || !is_same_wait) return void(turns_ = 0);
  Rehearsal& rehearsal = *block.launch.rehearsal;
  if (skips_ == kMostSkipsOfAWait || rehearsal.skips == kMostSkips || skipped_ > kMostPolls) return;

  last_.resize(words), strides_.resize(words);
  bool is_steady = ++turns_ > 2;
  for (size_t at = 0; at < words; ++at) {
    const uint32_t stride = registers[at] - std::exchange(last_[at], registers[at]);
    is_steady &= std::exchange(strides_[at], stride) == stride;
  }
  if (!is_steady) return;

  std::vector<uint32_t> ends = limits();
  ends.insert(ends.end(), {0u, 1u << 31});
  uint64_t turns = skipped_ + kFirstSkip;
  for (size_t at = 0; at < words; ++at) {
    const bool is_new = !at || strides_[at] != strides_[at - 1] || last_[at] != last_[at - 1];
    if (strides_[at] && is_new) {
      turns = std::min(turns, turns_to_a_limit(registers[at], strides_[at], ends));
    }
  }
  turns -= turns > 0;  // the loop's own test has to see the limit
  for (size_t at = 0; at < words; ++at) registers[at] += turns * strides_[at];
  turns_ = 0, skipped_ += turns, ++skips_, ++rehearsal.skips;
  rehearsal.skipped_polls += turns;
  block.progressed = true;
}

}  // namespace kernelproof::sim
