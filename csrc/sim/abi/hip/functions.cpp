// Asking about kernels, and their managed variables.
#include "sim/abi/hip/kernel.h"

namespace kernelproof::sim::abi {
namespace {

constexpr uint32_t kRegistersPerLane = 512, kSimdsPerUnit = 4;

struct FunctionAttributes {
  int binary_version, cache_mode;
  size_t constant_bytes, local_bytes;
  int max_dynamic_shared, max_threads, registers, carveout, ptx_version;
  size_t shared_bytes;
};

uint32_t resident_blocks(Runtime& hip, const CdnaKernel& kernel, uint32_t threads, size_t shared) {
  const cdna::KernelInfo& info = kernel.program(hip.machine).kernel;
  if (threads > info.max_threads || shared > kernel.max_dynamic_shared(hip.machine)) return 0;
  const uint32_t waves = kRegistersPerLane / info.descriptor.vector_registers() * kSimdsPerUnit;
  return std::min(amd_chip().model.resident_blocks(threads, shared + info.descriptor.shared_bytes),
                  waves / ((threads + cdna::kLanes - 1) / cdna::kLanes));
}

}  // namespace

KP_EXPORT void __hipRegisterManagedVar(void* handle, void** pointer, const void* initial,
                                       const char* name, size_t bytes, unsigned) {
  call([&](Runtime& hip) {
    const uint64_t address = hip.machine.memory.allocate(MemoryKind::Managed, hip.device(), bytes);
    *pointer = std::memcpy(pointer_to(address), initial, bytes);
    static_cast<CdnaLibrary&>(*hip.libraries[handle]).managed_addresses[name] = address;
  });
}

KP_EXPORT Status hipFuncGetAttributes(FunctionAttributes* attributes, const void* handle) {
  return call([&](Runtime& hip) {
    const CdnaKernel& kernel = cdna_kernel(hip, handle);
    const cdna::KernelInfo& info = kernel.program(hip.machine).kernel;
    FunctionAttributes& result = out(attributes) = {};
    result.binary_version = result.ptx_version = 91 + amd_chip().generation;
    result.local_bytes = info.descriptor.private_bytes;
    result.max_dynamic_shared = kernel.max_dynamic_shared(hip.machine);
    result.max_threads = info.max_threads;
    result.registers = info.descriptor.vector_registers();
    result.shared_bytes = info.descriptor.shared_bytes;
  });
}

KP_EXPORT Status hipFuncGetAttribute(int* value, unsigned attribute, const void* kernel) {
  FunctionAttributes all;
  if (const Status status = hipFuncGetAttributes(&all, kernel); status != Status::Success)
    return status;
  const int by_number[] = {
      all.max_threads, int(all.shared_bytes), 0, int(all.local_bytes),   all.registers,
      all.ptx_version, all.binary_version,    0, all.max_dynamic_shared, 0};
  return call([&](Runtime&) {
    require(attribute < std::size(by_number), Status::InvalidValue, "there is no such attribute");
    out(value) = by_number[attribute];
  });
}

// A block may have all of the shared memory without asking, so this only checks.
KP_EXPORT Status hipFuncSetAttribute(const void* kernel, int attribute, int value) {
  constexpr int kMaxDynamicShared = 8;
  return call([&](Runtime& hip) {
    const uint32_t room = cdna_kernel(hip, kernel).max_dynamic_shared(hip.machine);
    if (attribute == kMaxDynamicShared && uint32_t(value) > room) {
      throw Error(Status::InvalidValue,
                  text({"this kernel can have at most ", room, " bytes of dynamic shared memory"}));
    }
  });
}

KP_EXPORT Status hipOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* kernel,
                                                              int threads, size_t shared) {
  return call([&](Runtime& hip) {
    require(threads > 0, Status::InvalidValue, "the block is empty");
    out(blocks) = resident_blocks(hip, cdna_kernel(hip, kernel), threads, shared);
  });
}

KP_EXPORT Status hipOccupancyMaxPotentialBlockSize(int* grid, int* block, const void* kernel,
                                                   size_t shared, int limit) {
  return call([&](Runtime& hip) {
    out(grid) = out(block) = 0;
    int most_threads = 0;
    for (int threads = cdna::kLanes; threads <= (limit ? limit : int(kMaxBlockThreads));
         threads += cdna::kLanes) {
      const int blocks = resident_blocks(hip, cdna_kernel(hip, kernel), threads, shared);
      if (!blocks) break;
      if (blocks * threads < most_threads) continue;
      most_threads = blocks * threads;
      *grid = blocks * amd_chip().model.multiprocessors, *block = threads;
    }
  });
}

}  // namespace kernelproof::sim::abi
