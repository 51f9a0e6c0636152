// A block's checked and counted way into global memory.
#pragma once

#include <array>

#include "sim/machine/access.h"
#include "sim/machine/launch.h"
#include "sim/machine/pattern.h"

namespace kernelproof::sim {

// An access that fails a check is reported and left out; a load then gives zeros.
class GlobalMemory {
 public:
  explicit GlobalMemory(BlockContext& block) : block_(block) {}

  void load(const Access& access, Payload& payload);
  // Reads only the first `bytes` of the element of the access's one lane.
  void load_prefix(const Access& access, uint32_t bytes, Payload& payload);
  void store(const Access& access, const Payload& payload);
  void update(const Access& access, const AtomicUpdate& update, Payload& previous);

 private:
  // A stretch of one allocation that is known to be accessible.
  struct Window {
    AddressRange range;
    const Allocation* allocation = nullptr;
  };

  class SectorTally;

  // Neighbouring lanes whose addresses follow one another: checked and moved as one range.
  struct Run {
    const Allocation* allocation;
    int lane;
    uint64_t address;
    uint32_t bytes;
  };

  template <class Visit>
  void for_each_run(const Access& access, Pattern pattern, const char* verb, Visit visit);
  const Allocation* locate(uint32_t site, uint64_t address, uint32_t bytes);
  const Allocation* move_window(Window& window, uint64_t address, uint32_t bytes);
  void reject(const Access& access, int lane, uint32_t bytes, const char* verb);

  void read(const Access& access, const Run& run, Payload& payload);
  LaneMask read_lone_lanes(const Access& access, Pattern pattern, Payload& payload,
                           SectorTally& sectors);
  void read_under_locks(const Access& access, const Run& run, Payload& payload);
  void mark_undefined(const Access& access, const Run& run, uint64_t sector, uint32_t bytes,
                      Payload& payload);
  void write(const Access& access, const Run& run, const uint8_t* data);
  uint32_t exchange(std::atomic<uint32_t>& word, uint32_t value) const;
  uint32_t lock(WriteState& state) const;
  void note_read(ReadState& state);
  void note_strong_read();
  void note_footprint(const Access& access, uint32_t bytes, Use use, const Payload* stored);
  void begin_write(WriteState& state);
  void end_write(const Run& run, uint64_t sector, uint32_t covered);
  void check_other_writers(const Access& access, const Run& run, uint64_t sector, uint32_t covered,
                           const uint8_t* data);

  BlockContext& block_;
  std::array<Window, 128> windows_;  // by site: an instruction tends to stay in one allocation
};

}  // namespace kernelproof::sim
