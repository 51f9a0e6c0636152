// The bytes that one task touched, and how.
#pragma once

#include <algorithm>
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
  Poll,  // a strong read
};

inline const char* verb_for(Use use) {
  return use == Use::Atomic ? "updates" : use == Use::Read || use == Use::Poll ? "reads" : "writes";
}

class ByteSet {
 public:
  void add(uint64_t begin, uint64_t end);
  std::optional<uint64_t> first_shared_with(const ByteSet& other) const;

 private:
  std::map<uint64_t, uint64_t> ranges_;  // begin to end; none touches another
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
