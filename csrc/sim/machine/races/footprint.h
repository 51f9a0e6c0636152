// The bytes that one task touched, and how.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>

namespace kernelproof::sim {

enum class Use {
  Read,
  Write,
  Rewrite,  // a store of what was there already
  Atomic,
  Poll,    // a strong read
  Signal,  // a strong store
};

inline const char* verb_for(Use use) {
  return use == Use::Atomic ? "updates" : use == Use::Read || use == Use::Poll ? "reads" : "writes";
}

class ByteSet {
 public:
  void add(uint64_t begin, uint64_t end);
  std::optional<uint64_t> first_shared_with(const ByteSet& other) const;

 private:
  static constexpr uint64_t kLeastRange = 128, kPageBytes = 1024;
  using Page = std::array<uint64_t, kPageBytes / 64>;

  std::optional<uint64_t> first_in(uint64_t begin, uint64_t end) const;

  std::map<uint64_t, uint64_t> ranges_;  // begin to end; none touches another
  std::map<uint64_t, Page> pages_;       // by their addresses: a bit for each byte of short ranges
};

class Footprint {
 public:
  struct Part {
    Use use;
    uint32_t site;  // of a kernel's instruction
    bool operator<(const Part& other) const {
      return std::pair(site, use) < std::pair(other.site, other.use);
    }
  };

  // Any thread of a launch may call it.
  void add(Use use, uint64_t address, uint64_t bytes, uint32_t site = 0) {
    const std::lock_guard lock(mutex_);
    parts[{use, site}].add(address, address + bytes);
  }

  // Plain reads that have turned out to be the first guesses of atomics.
  template <class IsRetried>
  void drop_reads(IsRetried is_retried) {
    for (auto part = parts.begin(); part != parts.end();) {
      const bool drops = part->first.use == Use::Read && is_retried(part->first.site);
      part = drops ? parts.erase(part) : std::next(part);
    }
  }
  bool has_use_of(const ByteSet& bytes, Use use) const {
    return std::any_of(parts.begin(), parts.end(), [&](const auto& entry) {
      return entry.first.use == use && entry.second.first_shared_with(bytes);
    });
  }

  std::map<Part, ByteSet> parts;

 private:
  std::mutex mutex_;
};

}  // namespace kernelproof::sim
