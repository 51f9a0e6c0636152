// What differs between CUDA 12 and 13. This file is compiled once for each, with KP_CUDA_MAJOR.
#include <cstdio>

#include "sim/runtime/api/runtime.h"
#include "sim/runtime/cuda/chip.h"

#if KP_CUDA_MAJOR == 12
#define KP_ONLY_IN_12(fields) fields
#else
#define KP_ONLY_IN_12(fields)
#endif

namespace kernelproof::sim::api {
namespace {

constexpr int kVersion = KP_CUDA_MAJOR == 12 ? 12090 : 13000;

// cudaDeviceProp. Fields that stay 0 are lumped together.
struct Properties {
  char name[256];
  uint8_t uuid[16], luid[12];
  size_t memory_bytes, shared_per_block;
  int registers_per_block, warp_size;
  size_t max_pitch;
  int max_threads;
  Dim3 max_block, max_grid;
  KP_ONLY_IN_12(int clock_rate;)
  size_t constant_bytes;
  int major, minor;
  size_t texture_alignments[2];
  KP_ONLY_IN_12(int overlaps;)
  int multiprocessors;
  KP_ONLY_IN_12(int has_timeout;)
  int integrated, maps_host_memory;
  KP_ONLY_IN_12(int compute_mode; int linear_texture_limit;)
  int texture_and_surface_limits[39];
  size_t surface_alignment;
  int concurrent_kernels, ecc, pci_bus, pci_device, pci_domain, tcc, copy_engines;
  int unified_addressing;
  KP_ONLY_IN_12(int memory_clock_rate;)
  int bus_and_cache_sizes[3], threads_per_multiprocessor, stream_priorities, l1_caching[2];
  size_t shared_per_multiprocessor;
  int registers_per_multiprocessor, managed_memory, board_and_atomics[3];
  KP_ONLY_IN_12(int double_precision_ratio;)
  int pageable_access, concurrent_managed_access, preemption, host_pointers, cooperative_launch;
  KP_ONLY_IN_12(int cooperative_multi_device_launch;)
  size_t max_shared_per_block;
  int host_page_tables, direct_managed_access, blocks_per_multiprocessor, access_policy_window;
  size_t reserved_shared_per_block;
  int host_register, sparse_and_interop[3], memory_pools, rest[71];
};
static_assert(sizeof(Properties) == (KP_CUDA_MAJOR == 12 ? 1032 : 1008));

}  // namespace

KP_EXPORT Status cudaGetDeviceProperties(void* properties, int device) {
  return call([&](Runtime& cuda) {
    cuda.machine.check_device(device);
    Properties& chip = out(static_cast<Properties*>(properties)) = {};
    std::snprintf(chip.name, sizeof chip.name, "kernelproof simulator (sm_%d)", kArchitecture);
    chip.uuid[15] = device + 1;
    chip.pci_bus = device;
    chip.major = kArchitecture / 10;
    chip.minor = kArchitecture % 10;
    chip.multiprocessors = kChip.multiprocessors;
    chip.warp_size = kChip.warp_size;
    chip.max_threads = kMaxBlockThreads;
    chip.max_block = kChip.max_block;
    chip.max_grid = kChip.max_grid;
    chip.threads_per_multiprocessor = kChip.threads_per_multiprocessor;
    chip.blocks_per_multiprocessor = kChip.blocks_per_multiprocessor;
    chip.registers_per_block = chip.registers_per_multiprocessor = kRegistersPerMultiprocessor;
    chip.memory_bytes = kChip.memory_bytes;
    chip.constant_bytes = kConstantBytes;
    chip.max_pitch = INT32_MAX;
    chip.shared_per_block = kDefaultSharedBytes;
    chip.max_shared_per_block = kMaxSharedBytes;
    chip.shared_per_multiprocessor = kChip.shared_bytes_per_multiprocessor;
    chip.reserved_shared_per_block = kChip.reserved_shared_bytes_per_block;
    chip.maps_host_memory = chip.unified_addressing = chip.stream_priorities = 1;
    chip.cooperative_launch = 1;
    chip.managed_memory = chip.host_pointers = chip.host_register = chip.memory_pools = 1;
  });
}

#if KP_CUDA_MAJOR == 12
KP_EXPORT Status cudaGetDeviceProperties_v2(void* properties, int device) {
  return cudaGetDeviceProperties(properties, device);
}
#endif

KP_EXPORT Status cudaRuntimeGetVersion(int* version) {
  return call([&](Runtime&) { out(version) = kVersion; });
}

KP_EXPORT Status cudaDriverGetVersion(int* version) { return cudaRuntimeGetVersion(version); }

}  // namespace kernelproof::sim::api
