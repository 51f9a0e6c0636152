// Finds accesses to shared memory that no synchronisation orders.
#pragma once

#include <memory>
#include <vector>

#include "sim/machine/access.h"
#include "sim/machine/launch.h"
#include "sim/machine/ordering.h"

namespace kernelproof::sim {

// The history is exact to the byte, yet a 16-byte access usually costs one cell: each 16-byte
// chunk starts as one cell, and splits only as finely as the accesses to it require.
class RaceDetector {
 public:
  RaceDetector(BlockContext& block, uint32_t shared_bytes);

  // `repeats` are lanes with the address of the lane before.
  void read(const Access& access, LaneMask repeats);
  // `unchanged` are the lanes that store what was already there.
  void write(const Access& access, LaneMask unchanged);
  void land_async_write(const Access& access);

  // For synchronising. Time has room for one more step.
  Ordering& ordering();

 private:
  // Two readers are enough: of different warps if there are such, else of different lanes. Then
  // whoever writes next differs from one of them.
  struct Cell {
    Stamp write;
    Stamp reads[2];
    uint32_t write_site;
  };

  static constexpr uint32_t kChunkBytes = kMaxAccessBytes;

  // Parts lie in planes, so that the chunks that never split are dense in the cache.
  Cell& cell(uint32_t chunk, uint32_t byte) { return cells_[byte * chunks_ + chunk]; }
  template <class Visit>
  void for_each_cell(uint32_t address, uint32_t size, Visit visit);
  void check_reads(const Access& access);
  void split(uint32_t chunk, uint32_t size);
  Stamp stamp_of(const Access& access) const;
  bool races(Stamp earlier, Stamp later) const;
  void report(const Access& access, int lane, const char* verb, const Cell& cell, Stamp other);

  BlockContext& block_;
  Ordering ordering_;
  const uint32_t chunks_;
  std::vector<uint8_t> cell_bytes_;  // by chunk
  std::unique_ptr<Cell[]> cells_;
};

}  // namespace kernelproof::sim
