#include "sim/machine/races/byte_set.h"

#include <algorithm>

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

template <class Page>
bool has_any(const Page& words, uint64_t first, uint64_t begin, uint64_t end) {
  for (size_t word = 0; word < words.size(); ++word) {
    if (words[word] & bits_of(first + 64 * word, begin, end)) return true;
  }
  return false;
}

}  // namespace

void ByteSet::add(const ByteSet& other) {
  for (const auto& [begin, end] : other.ranges_) add(begin, end);
  for (const auto& [first, words] : other.pages_) {
    Page& own = pages_[first];
    for (size_t word = 0; word < words.size(); ++word) own[word] |= words[word];
  }
}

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

template <class Visit>
void ByteSet::for_each_range_in(uint64_t begin, uint64_t end, Visit visit) const {
  auto next = ranges_.upper_bound(begin);
  if (next != ranges_.begin() && std::prev(next)->second > begin) --next;
  for (; next != ranges_.end() && next->first < end; ++next) {
    visit(std::max(begin, next->first), std::min(end, next->second));
  }
}

bool ByteSet::has_any_in(uint64_t begin, uint64_t end) const {
  const auto next = ranges_.upper_bound(begin);
  if (next != ranges_.begin() && std::prev(next)->second > begin) return true;
  if (next != ranges_.end() && next->first < end) return true;
  for (auto page = pages_.lower_bound(begin & -kPageBytes);
       page != pages_.end() && page->first < end; ++page) {
    if (has_any(page->second, page->first, begin, end)) return true;
  }
  return false;
}

uint32_t ByteSet::bytes_in(uint64_t sector) const {
  const uint64_t start = sector * kSectorBytes;
  const auto page = pages_.find(start & -kPageBytes);
  uint32_t bytes = page == pages_.end() ? 0 : page->second[start % kPageBytes / 64] >> start % 64;
  for_each_range_in(start, start + kSectorBytes,
                    [&](uint64_t begin, uint64_t end) { bytes |= bits_of(start, begin, end); });
  return bytes;
}

void ByteSet::add_pages_shared(const ByteSet& paged, const ByteSet& other) {
  for (const auto& entry : paged.pages_) {
    const uint64_t first = entry.first;
    const auto twin = other.pages_.find(first);
    Page theirs = twin == other.pages_.end() ? Page{} : twin->second;
    other.for_each_range_in(first, first + kPageBytes, [&](uint64_t begin, uint64_t end) {
      for (size_t word = 0; word < theirs.size(); ++word) {
        theirs[word] |= bits_of(first + 64 * word, begin, end);
      }
    });
    for (size_t word = 0; word < theirs.size(); ++word) {
      if (const uint64_t both = entry.second[word] & theirs[word]) pages_[first][word] |= both;
    }
  }
}

ByteSet ByteSet::shared_with(const ByteSet& other) const {
  if (ranges_.size() > other.ranges_.size()) return other.shared_with(*this);
  ByteSet shared;
  for (const auto& range : ranges_) {
    other.for_each_range_in(range.first, range.second,
                            [&](uint64_t begin, uint64_t end) { shared.add(begin, end); });
  }
  // A side's pages meet what the other has no pages for only in its ranges.
  const bool has_fewer = pages_.size() <= other.pages_.size();
  if (has_fewer || !other.ranges_.empty()) shared.add_pages_shared(*this, other);
  if (!has_fewer || !ranges_.empty()) shared.add_pages_shared(other, *this);
  return shared;
}

std::map<uint64_t, LastUsers::Range>::const_iterator LastUsers::range_from(uint64_t address) const {
  const auto next = ranges_.upper_bound(address);
  return next != ranges_.begin() && std::prev(next)->second.end > address ? std::prev(next) : next;
}

void LastUsers::cut_at(uint64_t address) {
  const auto range = range_from(address);
  if (range == ranges_.end() || range->first >= address) return;
  ranges_[address] = range->second;
  ranges_[range->first].end = address;
}

void LastUsers::add(const ByteSet& bytes, uint64_t user) {
  for (const auto& [begin, end] : bytes.ranges_) {
    cut_at(begin), cut_at(end);
    ranges_.erase(ranges_.lower_bound(begin), ranges_.lower_bound(end));
    ranges_[begin] = {end, user};
  }
  for (const auto& [first, words] : bytes.pages_) {
    auto& users = pages_[first];
    for (auto& earlier : users) {
      for (size_t word = 0; word < words.size(); ++word) earlier.second[word] &= ~words[word];
    }
    const auto is_replaced = [](const auto& earlier) { return earlier.second == ByteSet::Page{}; };
    users.erase(std::remove_if(users.begin(), users.end(), is_replaced), users.end());
    users.emplace_back(user, words);
  }
}

void LastUsers::find(uint64_t begin, uint64_t end, std::set<uint64_t>& users) const {
  for (auto range = range_from(begin); range != ranges_.end() && range->first < end; ++range) {
    users.insert(range->second.user);
  }
  for (auto page = pages_.lower_bound(begin & -ByteSet::kPageBytes);
       page != pages_.end() && page->first < end; ++page) {
    for (const auto& [user, words] : page->second) {
      if (has_any(words, page->first, begin, end)) users.insert(user);
    }
  }
}

void LastUsers::find(const ByteSet& bytes, std::set<uint64_t>& users) const {
  for (const auto& [begin, end] : bytes.ranges_) find(begin, end, users);
  for (const auto& [first, words] : bytes.pages_) {
    for (auto range = range_from(first);
         range != ranges_.end() && range->first < first + ByteSet::kPageBytes; ++range) {
      if (has_any(words, first, range->first, range->second.end)) users.insert(range->second.user);
    }
    const auto page = pages_.find(first);
    if (page == pages_.end()) continue;
    for (const auto& [user, theirs] : page->second) {
      uint64_t shared = 0;
      for (size_t word = 0; word < words.size(); ++word) shared |= words[word] & theirs[word];
      if (shared) users.insert(user);
    }
  }
}

}  // namespace kernelproof::sim
