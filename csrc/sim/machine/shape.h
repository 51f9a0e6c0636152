// Where the lanes of an access lie relative to its first. An instruction tends to keep its shape
// as its base moves, so what follows from the shape is worked out once.
#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "sim/machine/allocation.h"
#include "sim/machine/pattern.h"

// For what runs once for each sector of an access.
#define KP_INLINE __attribute__((always_inline))

namespace kernelproof::sim {

// Neighbouring lanes, each at the element after the last one's if `spread`, else all at one.
struct Run {
  int64_t offset : 48;  // enough within one allocation
  uint64_t lane : 8, count : 7, spread : 1;

  uint32_t bytes(uint32_t size) const { return spread ? count * size : size; }
};

struct Runs {
  const Run *first, *last;

  const Run* begin() const { return first; }
  const Run* end() const { return last; }
};

struct Shape {
  // A count that depends on the base only through its low bits.
  class Count {
   public:
    template <class Compute>
    uint32_t at(uint32_t low_bits, Compute compute) {
      if (low_bits != known_for_) known_for_ = low_bits, value_ = compute();
      return value_;
    }

   private:
    uint32_t known_for_ = ~0u, value_ = 0;
  };

  void take(const Access& access);
  bool fits(const Access& access) const;
  Runs runs() const { return {run_list, run_list + run_count}; }
  bool is_aligned(uint64_t base) const { return !((base | offset_bits) & (size - 1)); }

  LaneMask lanes = 0;
  uint32_t size = 0, run_count = 0, lane_total = 0;
  int64_t lowest = 0;
  uint64_t span = 0, offset_bits = 0;
  Pattern pattern;
  Count bank_conflicts, sectors;
  uint64_t log = 0;  // the one that has a copy of the runs, and where
  uint32_t place_in_log = 0;
  int64_t offsets[kMaxLanes];
  Run run_list[kMaxLanes];
};

// The last shape of each instruction, in each memory, on one host thread.
class Shapes {
 public:
  explicit Shapes(size_t sites) : shapes_(2 * sites) {}

  // The access must have a lane.
  Shape& of(const Access& access, bool is_shared) {
    std::unique_ptr<Shape>& shape = shapes_[2 * access.site + is_shared];
    if (!shape) shape.reset(new Shape);
    if (!shape->fits(access)) shape->take(access);
    return *shape;
  }
  uint64_t new_log() { return ++logs_; }

 private:
  std::vector<std::unique_ptr<Shape>> shapes_;
  uint64_t logs_ = 0;
};

// Compilers turn a memcpy whose length they can bound into a string instruction, which starts
// slowly.
inline void copy_run(uint8_t* to, const uint8_t* from, size_t bytes) {
  if (bytes == 16) return void(std::memcpy(to, from, 16));
  if (bytes == 32) return void(std::memcpy(to, from, 32));
  if (bytes == 64) return void(std::memcpy(to, from, 64));
  asm("" : "+r"(bytes));
  std::memcpy(to, from, bytes);
}

// Reads the run's elements. `base` is where the host has the first lane's.
template <class Size>
inline void fetch(const Run run, const uint8_t* base, Size size, Payload& payload) {
  uint8_t* const to = payload.bytes + run.lane * size;
  if (run.spread) return copy_run(to, base + run.offset, run.count * size);
  uint8_t element[kMaxAccessBytes];
  std::memcpy(element, base + run.offset, size);
  std::memcpy(to, element, size);
  for (size_t lane = 1; lane < run.count; ++lane) std::memcpy(to + lane * size, element, size);
}

// What some neighbouring lanes do in one sector.
struct Part {
  uint64_t sector;
  uint32_t bytes;  // one bit for each
  uint8_t lane, count;
  bool spread;
  bool silent;  // they store what is there already
};

// Whether the run is whole sectors, whose lanes are all silent or all not.
inline bool is_regular(const Run& run, uint64_t base, uint32_t size, LaneMask silent) {
  const LaneMask all = low_bits(run.count), own = silent >> run.lane & all;
  return run.spread && ((base + run.offset) | run.count * size) % kSectorBytes == 0 &&
         (!own || own == all);
}

// Cuts a run at the ends of sectors, and where `silent` changes. With `apart`, lanes that change
// one place each get a part.
template <class Visit>
KP_INLINE inline void for_each_part(const Run run, uint64_t base, uint32_t size, LaneMask silent,
                                    bool apart, Visit visit) {
  uint64_t address = base + run.offset;
  const int shift = first_lane(size);
  uint32_t lane = run.lane;
  const uint32_t end = lane + run.count;
  if (is_regular(run, base, size, silent)) {
    const uint8_t count = kSectorBytes >> shift;
    const bool is_silent = silent >> lane & 1;
    for (uint64_t sector = address / kSectorBytes; lane < end; lane += count, ++sector) {
      visit(Part{sector, kWholeSector, uint8_t(lane), count, true, is_silent});
    }
    return;
  }
  do {
    const bool is_silent = silent >> lane & 1;
    const uint32_t within = address % kSectorBytes;
    uint32_t count = end - lane, bytes = size;
    if (count > 1) {
      if (const LaneMask others = (is_silent ? ~silent : silent) >> lane) {
        count = std::min<uint32_t>(count, first_lane(others));
      }
      if (run.spread) count = std::min(count, (kSectorBytes - within) >> shift), bytes *= count;
      if (!run.spread && apart && !is_silent) count = 1;
    }
    visit(Part{address / kSectorBytes, kWholeSector >> (kSectorBytes - bytes) << within,
               uint8_t(lane), uint8_t(count), run.spread && count > 1, is_silent});
    lane += count;
    if (run.spread) address += bytes;
  } while (lane < end);
}

}  // namespace kernelproof::sim
