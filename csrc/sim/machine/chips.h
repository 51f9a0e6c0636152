// The chips that the simulator can stand in for.
#pragma once

#include <string_view>

#include "sim/machine/device_model.h"

namespace kernelproof::sim {

enum class Vendor { Nvidia, Amd };

struct Chip {
  std::string_view name, arch;  // --chip takes either, and then the first record that has it
  Vendor vendor;
  int generation;  // the compute capability, such as 86, or which CDNA
  uint32_t l2_bytes;
  DeviceModel model;

  // What one block may have, if its kernel asks for it.
  uint32_t max_shared_bytes() const {
    return model.shared_bytes_per_multiprocessor - model.reserved_shared_bytes_per_block;
  }
};

constexpr DeviceModel nvidia_model(uint32_t multiprocessors, uint32_t threads, uint32_t blocks,
                                   uint32_t shared_kib, uint32_t reserved_kib, uint64_t gib) {
  return {32,
          32,
          multiprocessors,
          threads,
          blocks,
          shared_kib << 10,
          reserved_kib << 10,
          gib << 30,
          {0x7FFFFFFF, 65535, 65535},
          {1024, 1024, 64}};
}

constexpr DeviceModel amd_model(uint32_t banks, uint32_t units, uint32_t lds_kib, uint64_t gib) {
  return {64,
          banks,
          units,
          2048,
          32,
          lds_kib << 10,
          0,
          gib << 30,
          {0x7FFFFFFF, 65536, 65536},
          {1024, 1024, 1024}};
}

// Each vendor's first is its default. NVIDIA's is an A100 with the multiprocessors of an H100.
inline constexpr Chip kChips[] = {
    {"sm_80", "sm_80", Vendor::Nvidia, 80, 40 << 20, nvidia_model(132, 2048, 32, 164, 1, 80)},
    {"a100", "sm_80", Vendor::Nvidia, 80, 40 << 20, nvidia_model(108, 2048, 32, 164, 1, 80)},
    {"a10", "sm_86", Vendor::Nvidia, 86, 6 << 20, nvidia_model(72, 1536, 16, 100, 1, 24)},
    {"rtx3090", "sm_86", Vendor::Nvidia, 86, 6 << 20, nvidia_model(82, 1536, 16, 100, 1, 24)},
    {"h100", "sm_90a", Vendor::Nvidia, 90, 50 << 20, nvidia_model(132, 2048, 32, 228, 1, 80)},
    {"sm_90", "sm_90", Vendor::Nvidia, 90, 50 << 20, nvidia_model(132, 2048, 32, 228, 1, 80)},
    {"t4", "sm_75", Vendor::Nvidia, 75, 4 << 20, nvidia_model(40, 1024, 16, 64, 0, 16)},
    {"mi355x", "gfx950", Vendor::Amd, 4, 4 << 20, amd_model(64, 256, 160, 288)},
    {"mi300x", "gfx942", Vendor::Amd, 3, 4 << 20, amd_model(32, 304, 64, 192)},
};

// Null if there is none.
inline const Chip* chip_named(std::string_view name) {
  for (const Chip& chip : kChips) {
    if (chip.name == name || chip.arch == name) return &chip;
  }
  return nullptr;
}

inline const Chip& default_chip(Vendor vendor) {
  const Chip* chip = kChips;
  while (chip->vendor != vendor) ++chip;
  return *chip;
}

}  // namespace kernelproof::sim
