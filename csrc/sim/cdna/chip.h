// The simulated chips, with the limits of an MI300X and of an MI355X.
#pragma once

#include <string_view>

#include "sim/machine/device_model.h"

namespace kernelproof::sim::cdna {

constexpr int kLanes = 64;

struct Chip {
  std::string_view name;
  int generation;  // of CDNA
  DeviceModel model;
};

constexpr DeviceModel chip_model(uint32_t banks, uint32_t units, uint32_t lds_bytes, uint64_t gib) {
  return {/*warp_size=*/kLanes,
          /*shared_banks=*/banks,
          /*multiprocessors=*/units,
          /*threads_per_multiprocessor=*/2048,
          /*blocks_per_multiprocessor=*/32,
          /*shared_bytes_per_multiprocessor=*/lds_bytes,
          /*reserved_shared_bytes_per_block=*/0,
          /*memory_bytes=*/gib << 30,
          /*max_grid=*/{0x7FFFFFFF, 65536, 65536},
          /*max_block=*/{1024, 1024, 1024}};
}

inline constexpr Chip kChips[] = {
    {"gfx942", 3, chip_model(32, 304, 64 << 10, 192)},
    {"gfx950", 4, chip_model(64, 256, 160 << 10, 288)},
};

}  // namespace kernelproof::sim::cdna
