// All of libcudart.so.12 or .13: the calls that differ between the two, in terms of those that do
// not. This file is compiled once for each, with KP_CUDA_MAJOR.
#include <cstddef>
#include <cstdint>

#include "sim/machine/device_model.h"
#include "sim/machine/status.h"

#define KP_EXPORT extern "C" __attribute__((visibility("default")))

#if KP_CUDA_MAJOR == 12
#define KP_ONLY_IN_12(fields) fields
#else
#define KP_ONLY_IN_12(fields)
#endif

namespace kernelproof::sim::abi {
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
  size_t texture_alignment, texture_pitch_alignment;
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
  int bus_width, l2_bytes, persisting_l2_bytes, threads_per_multiprocessor, stream_priorities,
      l1_caching[2];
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

KP_EXPORT Status cudaDeviceGetAttribute(int* value, int attribute, int device);
KP_EXPORT Status cuDeviceGetName(char* name, int room, int device);
KP_EXPORT Status cuDeviceGetUuid_v2(uint8_t* uuid, int device);
KP_EXPORT Status cuDeviceTotalMem_v2(size_t* bytes, int device);

KP_EXPORT Status cudaGetDeviceProperties(void* properties, int device) {
  int probe;
  const Status status = cudaDeviceGetAttribute(properties ? &probe : nullptr, 1, device);
  if (status != Status::Success) return status;
  const auto attribute = [&](int number) {
    cudaDeviceGetAttribute(&probe, number, device);
    return uint32_t(probe);
  };
  Properties& chip = *static_cast<Properties*>(properties) = {};
  cuDeviceGetName(chip.name, sizeof chip.name, device);
  cuDeviceGetUuid_v2(chip.uuid, device);
  cuDeviceTotalMem_v2(&chip.memory_bytes, device);
  chip.max_block = {attribute(2), attribute(3), attribute(4)};
  chip.max_grid = {attribute(5), attribute(6), attribute(7)};
  chip.max_threads = attribute(1);
  chip.shared_per_block = attribute(8);
  chip.constant_bytes = attribute(9);
  chip.warp_size = attribute(10);
  chip.max_pitch = attribute(11);
  chip.registers_per_block = attribute(12);
  chip.texture_alignment = attribute(14);
  chip.multiprocessors = attribute(16);
  chip.maps_host_memory = attribute(19);
  chip.surface_alignment = attribute(30);
  chip.pci_bus = attribute(33);
  chip.l2_bytes = attribute(38);
  chip.threads_per_multiprocessor = attribute(39);
  chip.unified_addressing = attribute(41);
  chip.major = attribute(75);
  chip.minor = attribute(76);
  chip.stream_priorities = attribute(78);
  chip.shared_per_multiprocessor = attribute(81);
  chip.registers_per_multiprocessor = attribute(82);
  chip.managed_memory = attribute(83);
  chip.host_pointers = attribute(91);
  chip.cooperative_launch = attribute(95);
  chip.max_shared_per_block = attribute(97);
  chip.host_register = attribute(99);
  chip.blocks_per_multiprocessor = attribute(106);
  chip.persisting_l2_bytes = attribute(108);
  chip.access_policy_window = attribute(109);
  chip.reserved_shared_per_block = attribute(111);
  chip.memory_pools = attribute(115);
  return Status::Success;
}

KP_EXPORT Status cudaRuntimeGetVersion(int* version) {
  if (version) *version = kVersion;
  return version ? Status::Success : Status::InvalidValue;
}

// CUDA 13 gave these calls the data of edges, which in CUDA 12 only their later versions have.
#if KP_CUDA_MAJOR == 12
#define KP_EDGE_DATA
#define KP_PASS_EDGE_DATA nullptr

KP_EXPORT Status cudaGetDeviceProperties_v2(void* properties, int device) {
  return cudaGetDeviceProperties(properties, device);
}
#else
#define KP_EDGE_DATA void *edge_data,
#define KP_PASS_EDGE_DATA edge_data
#endif

// clang-format off
KP_EXPORT Status cudaGraphAddNode_v2(void*, void*, void*, void*, size_t, void*);
KP_EXPORT Status cudaGraphAddNode(void* node, void* graph, void* after, KP_EDGE_DATA size_t count,
                                  void* parameters) {
  return cudaGraphAddNode_v2(node, graph, after, KP_PASS_EDGE_DATA, count, parameters);
}

#define KP_OF_EDGES(name)                                                       \
  KP_EXPORT Status name##_v2(void*, void*, void*, void*, size_t);               \
  KP_EXPORT Status name(void* graph, void* from, void* to, KP_EDGE_DATA size_t count) { \
    return name##_v2(graph, from, to, KP_PASS_EDGE_DATA, count);                \
  }
KP_OF_EDGES(cudaGraphAddDependencies)
KP_OF_EDGES(cudaGraphRemoveDependencies)
KP_OF_EDGES(cudaGraphGetEdges)

#define KP_OF_NEIGHBOURS(name)                                                  \
  KP_EXPORT Status name##_v2(void*, void*, void*, size_t*);                     \
  KP_EXPORT Status name(void* node, void* nodes, KP_EDGE_DATA size_t* count) {  \
    return name##_v2(node, nodes, KP_PASS_EDGE_DATA, count);                    \
  }
KP_OF_NEIGHBOURS(cudaGraphNodeGetDependencies)
KP_OF_NEIGHBOURS(cudaGraphNodeGetDependentNodes)

#define KP_OF_CAPTURES(suffix)                                                                     \
  KP_EXPORT Status cudaStreamUpdateCaptureDependencies_v2##suffix(void*, void*, void*, size_t,     \
                                                                  unsigned);                       \
  KP_EXPORT Status cudaStreamUpdateCaptureDependencies##suffix(                                    \
      void* stream, void* nodes, KP_EDGE_DATA size_t count, unsigned flags) {                      \
    return cudaStreamUpdateCaptureDependencies_v2##suffix(stream, nodes, KP_PASS_EDGE_DATA, count, \
                                                          flags);                                  \
  }                                                                                                \
  KP_EXPORT Status cudaStreamGetCaptureInfo_v3##suffix(void*, int*, void*, void*, void*, void*,    \
                                                       void*);                                     \
  KP_EXPORT Status cudaStreamGetCaptureInfo##suffix(void* stream, int* status, void* id,           \
                                                    void* graph, void* nodes,                      \
                                                    KP_EDGE_DATA void* count) {                    \
    if (KP_CUDA_MAJOR == 12) graph = nodes = count = nullptr; /* there it ends after the id */     \
    return cudaStreamGetCaptureInfo_v3##suffix(stream, status, id, graph, nodes,                   \
                                               KP_PASS_EDGE_DATA, count);                          \
  }
KP_OF_CAPTURES()
KP_OF_CAPTURES(_ptsz)
// clang-format on

}  // namespace kernelproof::sim::abi
