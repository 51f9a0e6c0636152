// Asking about a kernel, and raising its limits.
#include "sim/runtime/api/runtime.h"
#include "sim/runtime/cuda/chip.h"
#include "sim/runtime/cuda/kernel.h"

namespace kernelproof::sim::api {
namespace {

struct FunctionAttributes {
  size_t shared_bytes, constant_bytes, local_bytes;
  int max_threads, registers, ptx_version, binary_version, cache_mode, max_dynamic_shared;
  int carveout, cluster_settings[6], reserved[16];
};

PtxKernel& ptx_kernel(Runtime& cuda, const void* handle) {
  return static_cast<PtxKernel&>(cuda.kernel(handle));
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
    result.binary_version = kArchitecture;
    result.max_dynamic_shared = kernel.max_dynamic_shared(cuda.machine, cuda.device());
    result.carveout = -1;
  });
}

KP_EXPORT Status cudaFuncSetAttribute(const void* handle, int attribute, int value) {
  constexpr int kMaxDynamicShared = 8, kCarveout = 9;
  return call([&](Runtime& cuda) {
    PtxKernel& kernel = ptx_kernel(cuda, handle);
    if (attribute == kCarveout) {
      return require(value >= -1 && value <= 100, Status::InvalidValue, "it is not a percentage");
    }
    if (attribute != kMaxDynamicShared) lacks(text({"the function attribute ", attribute}));
    const uint32_t room =
        kMaxSharedBytes - kernel.program(cuda.machine, cuda.device())->static_shared_bytes;
    if (uint32_t(value) > room) {
      throw Error(Status::InvalidValue,
                  text({"this kernel can have at most ", room, " bytes of dynamic shared memory"}));
    }
    kernel.dynamic_shared_limits[cuda.device()] = value;
  });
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

}  // namespace kernelproof::sim::api
