// Asking about a kernel, and raising its limits.
#include "sim/abi/common/twins.h"
#include "sim/abi/cuda/chip.h"
#include "sim/abi/cuda/kernel.h"

namespace kernelproof::sim::abi {
namespace {

struct FunctionAttributes {
  size_t shared_bytes, constant_bytes, local_bytes;
  int max_threads, registers, ptx_version, binary_version, cache_mode, max_dynamic_shared;
  int carveout, needs_cluster;
  uint32_t cluster[3];
  int cluster_policy, allows_large_clusters, reserved[16];
};

PtxKernel& ptx_kernel(Runtime& cuda, const void* handle) {
  auto* kernel = dynamic_cast<PtxKernel*>(&cuda.kernel(handle));
  require(kernel, Status::InvalidDeviceFunction, "the function is not a CUDA kernel");
  return *kernel;
}

}  // namespace

KP_EXPORT Status cudaFuncGetAttributes(FunctionAttributes* attributes, const void* handle) {
  return call([&](Runtime& cuda) {
    const PtxKernel& kernel = ptx_kernel(cuda, handle);
    const auto program = kernel.program(cuda.machine, cuda.device());
    FunctionAttributes& result = out(attributes) = {};
    result.shared_bytes = program->static_shared_bytes;
    result.local_bytes = program->local_bytes;
    result.max_threads = kernel.max_threads(cuda.machine, cuda.device());
    result.registers = kernel.registers(cuda.machine);
    result.ptx_version = program->target;
    result.binary_version = nvidia_chip().generation;
    result.max_dynamic_shared = kernel.max_dynamic_shared(cuda.machine, cuda.device());
    result.carveout = -1;
    result.allows_large_clusters = kernel.allows_large_clusters;
    if (const auto& size = program->required_cluster) {
      result.cluster[0] = size->x, result.cluster[1] = size->y, result.cluster[2] = size->z;
    }
  });
}

KP_EXPORT Status cudaKernelSetAttributeForDevice(const void* handle, int attribute, int value,
                                                 int device) {
  constexpr int kMaxDynamicShared = 8, kCarveout = 9, kLargeClusters = 14, kClusterPolicy = 15,
                kKnown = 16;
  return call([&](Runtime& cuda) {
    cuda.machine.check_device(device);
    PtxKernel& kernel = ptx_kernel(cuda, handle);
    if (attribute == kCarveout) {
      return require(value >= -1 && value <= 100, Status::InvalidValue, "it is not a percentage");
    }
    if (attribute == kLargeClusters) return void(kernel.allows_large_clusters = value);
    if (attribute == kClusterPolicy) return;
    // Triton tries attributes of later drivers, and does without them.
    require(attribute < kKnown, Status::InvalidValue, "CUDA 13.0 has no such attribute");
    if (attribute != kMaxDynamicShared) lacks(text({"the function attribute ", attribute}));
    const uint32_t room = nvidia_chip().max_shared_bytes() -
                          kernel.program(cuda.machine, device)->static_shared_bytes;
    if (uint32_t(value) > room) {
      throw Error(Status::InvalidValue,
                  text({"this kernel can have at most ", room, " bytes of dynamic shared memory"}));
    }
    kernel.dynamic_shared_limits[device] = value;
  });
}

KP_EXPORT Status cudaFuncSetAttribute(const void* kernel, int attribute, int value) {
  return cudaKernelSetAttributeForDevice(kernel, attribute, value, thread().device);
}

KP_EXPORT Status cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* handle,
                                                               int threads, size_t shared) {
  return call([&](Runtime& cuda) {
    require(threads > 0, Status::InvalidValue, "the block is empty");
    out(blocks) = ptx_kernel(cuda, handle).occupancy(cuda.machine, cuda.device(), threads, shared);
  });
}

KP_EXPORT Status cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks,
                                                                        const void* kernel,
                                                                        int threads, size_t shared,
                                                                        unsigned) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, kernel, threads, shared);
}

KP_EXPORT Status cudaOccupancyAvailableDynamicSMemPerBlock(size_t* bytes, const void* handle,
                                                           int blocks, int threads) {
  return call([&](Runtime& cuda) {
    require(blocks > 0 && threads > 0, Status::InvalidValue, "there is nothing to hold");
    const PtxKernel& kernel = ptx_kernel(cuda, handle);
    out(bytes) = kernel.max_dynamic_shared(cuda.machine, cuda.device());
    while (*bytes &&
           kernel.occupancy(cuda.machine, cuda.device(), threads, *bytes) < uint32_t(blocks)) {
      *bytes = (*bytes - 1) & -128;
    }
  });
}

KP_EXPORT Status cudaOccupancyMaxPotentialClusterSize(int* size, const void* handle, const void*) {
  return call([&](Runtime& cuda) { out(size) = ptx_kernel(cuda, handle).most_ranks(); });
}

Status best_block_size(int* grid, int* block, const void* handle, size_t (*shared_for)(int),
                       size_t shared, int limit) {
  return call([&](Runtime& cuda) {
    const DeviceModel& model = nvidia_chip().model;
    out(grid) = out(block) = 0;
    int most_threads = 1;
    for (int threads = model.warp_size; threads <= (limit ? limit : int(kMaxBlockThreads));
         threads += model.warp_size) {
      const int blocks = ptx_kernel(cuda, handle)
                             .occupancy(cuda.machine, cuda.device(), threads,
                                        shared_for ? shared_for(threads) : shared);
      if (blocks * threads < most_threads) continue;
      most_threads = blocks * threads;
      *grid = blocks * model.multiprocessors, *block = threads;
    }
  });
}

// By the numbers of CUfunction_attribute. The last are about clusters.
Status function_attribute(int* value, unsigned attribute, const void* kernel) {
  FunctionAttributes all;
  if (const Status status = cudaFuncGetAttributes(&all, kernel); status != Status::Success) {
    return status;
  }
  const int by_number[16] = {all.max_threads,      int(all.shared_bytes), int(all.constant_bytes),
                             int(all.local_bytes), all.registers,         all.ptx_version,
                             all.binary_version,   all.cache_mode,        all.max_dynamic_shared,
                             all.carveout};
  return call([&](Runtime&) {
    require(attribute < std::size(by_number), Status::InvalidValue, "there is no such attribute");
    out(value) = by_number[attribute];
  });
}

Status set_kernel_attribute(int attribute, int value, const void* kernel, int device) {
  return cudaKernelSetAttributeForDevice(kernel, attribute, value, device);
}

KP_DRIVER(function_attribute, cuFuncGetAttribute);
KP_DRIVER(function_attribute, cuKernelGetAttribute);
KP_DRIVER(cudaFuncSetAttribute, cuFuncSetAttribute);
KP_DRIVER(set_kernel_attribute, cuKernelSetAttribute);
KP_DRIVER(cudaOccupancyMaxPotentialClusterSize, cuOccupancyMaxPotentialClusterSize);
KP_DRIVER(best_block_size, cuOccupancyMaxPotentialBlockSize);
KP_DRIVER(best_block_size, cuOccupancyMaxPotentialBlockSizeWithFlags);
KP_DRIVER(cudaOccupancyAvailableDynamicSMemPerBlock, cuOccupancyAvailableDynamicSMemPerBlock);
KP_DRIVER(cudaOccupancyMaxActiveBlocksPerMultiprocessor,
          cuOccupancyMaxActiveBlocksPerMultiprocessor);
KP_DRIVER(cudaOccupancyMaxActiveBlocksPerMultiprocessor,
          cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags);

}  // namespace kernelproof::sim::abi
