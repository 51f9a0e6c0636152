// Where AMD's chips group a wave's lanes for shared memory otherwise than the machine assumes.
#pragma once

#include <optional>

#include "sim/cdna/chip.h"
#include "sim/machine/bank_conflicts.h"

namespace kernelproof::sim::cdna {

// Nothing if neighbouring lanes share a pass over all the banks.
inline std::optional<uint32_t> own_bank_conflicts(const Chip& chip, Access access, bool reads) {
  constexpr uint32_t kBanksForWrites = 32;
  if (!reads && chip.model.shared_banks > kBanksForWrites) {
    return count_bank_conflicts(access, pattern_of(access), kBanksForWrites);
  }
  if (!reads || access.size != 16) return {};

  // The fours of lanes in each half of a wave, in the order in which they are served.
  constexpr int kOrders[][8] = {{0, 5, 1, 4, 2, 7, 3, 6}, {0, 3, 5, 6, 1, 2, 4, 7}};
  uint64_t address[kLanes];
  LaneMask lanes = 0;
  for (int first = 0; first < kLanes; first += 4) {
    const int from = (first & 32) + 4 * kOrders[chip.generation > 3][first / 4 % 8];
    std::copy_n(access.address + from, 4, address + first);
    lanes |= (access.lanes >> from & 15) << first;
  }
  access.address = address, access.lanes = lanes;
  return count_bank_conflicts(access, pattern_of(access), chip.model.shared_banks);
}

}  // namespace kernelproof::sim::cdna
