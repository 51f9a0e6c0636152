#include "sim/machine/races/footprint.h"

#include <algorithm>

namespace kernelproof::sim {

void ByteSet::add(uint64_t begin, uint64_t end) {
  auto next = ranges_.upper_bound(end);
  while (next != ranges_.begin() && std::prev(next)->second >= begin) {
    const auto touching = std::prev(next);
    end = std::max(end, touching->second);
    if (touching->first <= begin) return void(touching->second = end);
    ranges_.erase(touching);
  }
  ranges_.emplace_hint(next, begin, end);
}

std::optional<uint64_t> ByteSet::first_shared_with(const ByteSet& other) const {
  if (ranges_.size() > other.ranges_.size()) return other.first_shared_with(*this);
  if (ranges_.empty() || ranges_.rbegin()->second <= other.ranges_.begin()->first ||
      other.ranges_.rbegin()->second <= ranges_.begin()->first) {
    return {};
  }
  for (const auto& [begin, end] : ranges_) {
    const auto next = other.ranges_.upper_bound(begin);
    if (next != other.ranges_.begin() && std::prev(next)->second > begin) return begin;
    if (next != other.ranges_.end() && next->first < end) return next->first;
  }
  return {};
}

}  // namespace kernelproof::sim
