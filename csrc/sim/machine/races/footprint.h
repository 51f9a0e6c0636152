// The bytes that one task touched, and how.
#pragma once

#include <mutex>

#include "sim/machine/origin.h"
#include "sim/machine/races/byte_set.h"
#include "sim/machine/races/signals.h"
#include "sim/machine/races/touch.h"

namespace kernelproof::sim {

// What work that is no kernel does to memory. A rewrite stores what was there already.
enum class Use { Read, Write, Rewrite, Atomic };

class Footprint {
 public:
  struct Part {
    Traits traits;
    bool signals = false;  // it can raise a flag
    uint32_t site = 0;     // of a kernel's instruction, or the number of the host's Origin

    bool operator<(const Part& other) const {
      return std::tie(site, traits, signals) < std::tie(other.site, other.traits, other.signals);
    }
    bool writes() const { return traits & kWrites; }
    bool polls() const { return traits & kStrong && !writes(); }
    const char* verb() const {
      return !writes() ? "reads" : traits & kUpdates ? "updates" : "writes";
    }
  };

  // Counts the first accesses of parts, and stamps, of all tasks in the order in which they happen.
  static uint64_t next_turn();

  // Which neighbouring lanes made an access, when, and what they had heard by then.
  struct Stamp {
    static constexpr uint32_t kMostBytes = kMaxLanes * kMaxAccessBytes;

    uint64_t begin;
    uint32_t block;
    Time time;
    uint16_t bytes;  // of each lane
    uint8_t warp, lane, lanes;
    bool spread, has_barrier_after_flags;
    Hearsay knows;
    uint64_t turn = next_turn();

    uint64_t begin_of(int index) const { return begin + spread * index * bytes; }
    uint64_t end() const { return begin_of(lanes - 1) + bytes; }
  };

  struct Touched {
    ByteSet bytes;
    std::vector<Stamp> stamps;
    Mark seen;  // of flags: a thread that has read one of them has heard of this
    uint64_t turn = next_turn();
  };

  // Only a launch that uses fences or flags needs stamps. If they grow too many it keeps none, and
  // whatever one of its threads says or hears then counts for all.
  enum class Detail { Whole, Stamped, Blurred };

  // Any thread of a launch may call it.
  void add(Part part, uint64_t address, uint64_t bytes) {
    const std::lock_guard lock(mutex_);
    parts[part].bytes.add(address, address + bytes);
  }
  void add(Use use, uint64_t address, uint64_t bytes, bool signals = false) {
    add(part_for(use, signals), address, bytes);
  }
  void add(Use use, Origin origin, uint64_t address, uint64_t bytes, bool signals = false) {
    add(part_for(use, signals, origin), address, bytes);
  }
  void add(Use use, Origin origin, const ByteSet& bytes, bool signals = false) {
    if (!bytes.empty()) parts[part_for(use, signals, origin)].bytes.add(bytes);
  }
  void stamp(Part part, const Stamp& stamp);

  // Once its launch has ended. Drops the plain reads that were only the first guesses of atomics.
  template <class IsRetried>
  void finish(IsRetried is_retried) {
    for (auto next = parts.begin(); next != parts.end();) {
      auto& [part, touched] = *next;
      std::stable_sort(touched.stamps.begin(), touched.stamps.end(),
                       [](const Stamp& a, const Stamp& b) { return a.begin < b.begin; });
      const bool drops = !(part.traits & (kWrites | kStrong)) && is_retried(part.site);
      next = drops ? parts.erase(next) : std::next(next);
    }
  }

  template <class Test>
  bool has_part_in(uint64_t begin, uint64_t end, Test test) const {
    return std::any_of(parts.begin(), parts.end(), [&](const auto& entry) {
      return test(entry.first) && entry.second.bytes.has_any_in(begin, end);
    });
  }

  std::map<Part, Touched> parts;
  Detail detail = Detail::Whole;
  size_t stamps = 0, most_stamps = 0;
  bool is_for_the_host = false;  // then a kernel need not add the device's own memory

 private:
  static Part part_for(Use use, bool signals, Origin origin = {});

  std::mutex mutex_;
};

}  // namespace kernelproof::sim
