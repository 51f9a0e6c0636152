// Sets of addresses: long stretches as ranges, and short ones as bits.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <set>
#include <vector>

#include "sim/machine/allocation.h"

namespace kernelproof::sim {

class ByteSet {
 public:
  void add(uint64_t begin, uint64_t end);
  void add(const ByteSet& other);
  bool empty() const { return ranges_.empty() && pages_.empty(); }
  bool has_any_in(uint64_t begin, uint64_t end) const;
  ByteSet shared_with(const ByteSet& other) const;
  uint32_t bytes_in(uint64_t sector) const;  // one bit for each

  // Whether the test holds for a sector that has some of its bytes. It may be asked twice.
  template <class Test>
  bool any_sector(Test test) const {
    for (const auto& [begin, end] : ranges_) {
      for (uint64_t sector = begin / kSectorBytes; sector * kSectorBytes < end; ++sector) {
        if (test(sector)) return true;
      }
    }
    for (const auto& [first, words] : pages_) {
      for (uint64_t at = 0; at < kPageBytes; at += kSectorBytes) {
        if (uint32_t(words[at / 64] >> at % 64) && test((first + at) / kSectorBytes)) return true;
      }
    }
    return false;
  }

 private:
  friend class LastUsers;
  static constexpr uint64_t kLeastRange = 128, kPageBytes = 1024;
  using Page = std::array<uint64_t, kPageBytes / 64>;

  // Calls visit(begin, end) for the parts of its ranges that lie between the two.
  template <class Visit>
  void for_each_range_in(uint64_t begin, uint64_t end, Visit visit) const;
  void add_pages_shared(const ByteSet& paged, const ByteSet& other);

  std::map<uint64_t, uint64_t> ranges_;  // begin to end; none touches another
  std::map<uint64_t, Page> pages_;       // by their addresses: a bit for each byte of short ranges
};

// For each byte, the last of many users, each a number. It may name one earlier user too.
class LastUsers {
 public:
  void add(const ByteSet& bytes, uint64_t user);
  void find(uint64_t begin, uint64_t end, std::set<uint64_t>& users) const;
  void find(const ByteSet& bytes, std::set<uint64_t>& users) const;

 private:
  struct Range {
    uint64_t end, user;
  };

  void cut_at(uint64_t address);
  std::map<uint64_t, Range>::const_iterator range_from(uint64_t address) const;

  std::map<uint64_t, Range> ranges_;  // by their beginnings
  std::map<uint64_t, std::vector<std::pair<uint64_t, ByteSet::Page>>> pages_;
};

}  // namespace kernelproof::sim
