#include "sim/machine/races/footprint.h"

#include "sim/machine/lanes.h"

namespace kernelproof::sim {
namespace {

// The bits of the word that starts at `start`, for the bytes from `begin` to `end`.
uint64_t bits_of(uint64_t start, uint64_t begin, uint64_t end) {
  const auto below = [&](uint64_t address) {
    return low_bits(std::clamp(address, start, start + 64) - start);
  };
  return below(end) & ~below(begin);
}

}  // namespace

void ByteSet::add(uint64_t begin, uint64_t end) {
  if (end - begin < kLeastRange) {
    for (uint64_t start = begin & -64; start < end; start += 64) {
      pages_[start & -kPageBytes][start % kPageBytes / 64] |= bits_of(start, begin, end);
    }
    return;
  }
  auto next = ranges_.upper_bound(end);
  while (next != ranges_.begin() && std::prev(next)->second >= begin) {
    const auto touching = std::prev(next);
    end = std::max(end, touching->second);
    if (touching->first <= begin) return void(touching->second = end);
    ranges_.erase(touching);
  }
  ranges_.emplace_hint(next, begin, end);
}

std::optional<uint64_t> ByteSet::first_in(uint64_t begin, uint64_t end) const {
  const auto next = ranges_.upper_bound(begin);
  if (next != ranges_.begin() && std::prev(next)->second > begin) return begin;
  if (next != ranges_.end() && next->first < end) return next->first;
  for (auto page = pages_.lower_bound(begin & -kPageBytes);
       page != pages_.end() && page->first < end; ++page) {
    for (uint64_t start = page->first; start < page->first + kPageBytes; start += 64) {
      const uint64_t bits = page->second[start % kPageBytes / 64] & bits_of(start, begin, end);
      if (bits) return start + first_lane(bits);
    }
  }
  return {};
}

std::optional<uint64_t> ByteSet::first_shared_with(const ByteSet& other) const {
  if (ranges_.size() + pages_.size() > other.ranges_.size() + other.pages_.size()) {
    return other.first_shared_with(*this);
  }
  for (const auto& [begin, end] : ranges_) {
    if (const auto address = other.first_in(begin, end)) return address;
  }
  for (const auto& [first, words] : pages_) {
    const auto twin = other.pages_.find(first);
    auto range = other.ranges_.upper_bound(first);
    if (range != other.ranges_.begin()) --range;
    Page theirs = twin == other.pages_.end() ? Page{} : twin->second;
    for (; range != other.ranges_.end() && range->first < first + kPageBytes; ++range) {
      for (size_t word = 0; range->second > first && word < words.size(); ++word) {
        theirs[word] |= bits_of(first + 64 * word, range->first, range->second);
      }
    }
    for (size_t word = 0; word < words.size(); ++word) {
      if (const uint64_t both = words[word] & theirs[word])
        return first + 64 * word + first_lane(both);
    }
  }
  return {};
}

}  // namespace kernelproof::sim
