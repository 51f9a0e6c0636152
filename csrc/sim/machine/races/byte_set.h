// Sets of addresses: long stretches as ranges, and short ones as bits.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <vector>

namespace kernelproof::sim {

class ByteSet {
 public:
  void add(uint64_t begin, uint64_t end);
  void add(const ByteSet& other);
  bool empty() const { return ranges_.empty() && pages_.empty(); }
  std::optional<uint64_t> first_in(uint64_t begin, uint64_t end) const;
  std::optional<uint64_t> first_shared_with(const ByteSet& other) const;

 private:
  friend class LastUsers;
  static constexpr uint64_t kLeastRange = 128, kPageBytes = 1024;
  using Page = std::array<uint64_t, kPageBytes / 64>;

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
