// Launching kernels, and asking about them.
#include "sim/runtime/cuda/per_thread.h"

namespace kernelproof::sim::cuda {
namespace {

struct LaunchAttribute {
  enum Id { Ignore = 0, AccessPolicyWindow = 1, ProgrammaticSerialization = 6, Priority = 8 } id;
  uint64_t value[8];
};

struct LaunchConfig {
  Dim3 grid, block;
  size_t dynamic_shared;
  void* stream;
  const LaunchAttribute* attributes = nullptr;
  unsigned attribute_count = 0;
};

struct FunctionAttributes {
  size_t shared_bytes, constant_bytes, local_bytes;
  int max_threads, registers, ptx_version, binary_version, cache_mode, max_dynamic_shared;
  int carveout, cluster_settings[6], reserved[16];
};

// Between <<<...>>> and the kernel's stub. Arguments may launch kernels of their own.
std::vector<LaunchConfig>& pending_configs() {
  thread_local auto& configs = *new std::vector<LaunchConfig>;
  return configs;
}

}  // namespace

KP_EXPORT unsigned __cudaPushCallConfiguration(Dim3 grid, Dim3 block, size_t shared, void* stream) {
  pending_configs().push_back({grid, block, shared, stream});
  return 0;
}

KP_EXPORT Status __cudaPopCallConfiguration(Dim3* grid, Dim3* block, size_t* shared,
                                            void** stream) {
  return call([&](Runtime&) {
    require(!pending_configs().empty(), Status::MissingConfiguration,
            "the kernel was called without <<<...>>>");
    const LaunchConfig config = pending_configs().back();
    pending_configs().pop_back();
    *grid = config.grid, *block = config.block;
    *shared = config.dynamic_shared, *stream = config.stream;
  });
}

KP_EXPORT Status cudaLaunchKernel(const void* kernel, Dim3 grid, Dim3 block, void** arguments,
                                  size_t shared, void* handle) {
  return call([&](Runtime& cuda) {
    Stream& stream = cuda.stream(handle);
    require(stream.device == cuda.device(), Status::InvalidResourceHandle,
            "the stream belongs to another device than the current one");
    cuda.machine.streams.enqueue(
        stream,
        cuda.kernel(kernel).prepare(cuda.machine, stream.device, grid, block, shared, arguments));
  });
}

KP_EXPORT Status __cudaLaunchKernel(const void* kernel, Dim3 grid, Dim3 block, void** arguments,
                                    size_t shared, void* stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared, stream);
}

KP_EXPORT Status cudaLaunchKernelExC(const LaunchConfig* config, const void* kernel,
                                     void** arguments) {
  if (!config) return call([&](Runtime&) { out(config); });
  for (unsigned index = 0; index < config->attribute_count; ++index) {
    // These are hints: an order that obeys the stream satisfies them all.
    const LaunchAttribute::Id id = config->attributes[index].id;
    if (id != LaunchAttribute::Ignore && id != LaunchAttribute::AccessPolicyWindow &&
        id != LaunchAttribute::ProgrammaticSerialization && id != LaunchAttribute::Priority) {
      lacks(text({"the launch attribute ", int(id)}));
    }
  }
  return cudaLaunchKernel(kernel, config->grid, config->block, arguments, config->dynamic_shared,
                          config->stream);
}

// A kernel's host function serves as its handle.
KP_EXPORT Status cudaGetKernel(const void** kernel, const void* host_function) {
  return call([&](Runtime& cuda) {
    cuda.kernel(host_function);
    out(kernel) = host_function;
  });
}

KP_EXPORT Status __cudaGetKernel(const void** kernel, const void* host_function) {
  return cudaGetKernel(kernel, host_function);
}

KP_EXPORT Status cudaFuncGetName(const char** name, const void* kernel) {
  return call([&](Runtime& cuda) { out(name) = cuda.kernel(kernel).symbol.c_str(); });
}

KP_EXPORT Status cudaFuncGetParamInfo(const void* kernel, size_t index, size_t* offset,
                                      size_t* bytes) {
  return call([&](Runtime& cuda) {
    const auto program = cuda.kernel(kernel).program(cuda.machine, cuda.device());
    require(index < program->parameters.size(), Status::InvalidValue, "there is no such parameter");
    if (offset) *offset = program->parameters[index].offset;
    if (bytes) *bytes = program->parameters[index].bytes;
  });
}

KP_EXPORT Status cudaFuncGetAttributes(FunctionAttributes* attributes, const void* handle) {
  return call([&](Runtime& cuda) {
    const Kernel& kernel = cuda.kernel(handle);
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
    Kernel& kernel = cuda.kernel(handle);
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

// A preference, and there is no cache.
KP_EXPORT Status cudaFuncSetCacheConfig(const void* kernel, int) {
  return call([&](Runtime& cuda) { cuda.kernel(kernel); });
}

KP_EXPORT Status cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* handle,
                                                               int threads, size_t shared) {
  return call([&](Runtime& cuda) {
    const Kernel& kernel = cuda.kernel(handle);
    const int device = cuda.device();
    require(threads > 0, Status::InvalidValue, "the block is empty");
    out(blocks) = 0;
    if (uint32_t(threads) > kernel.max_threads(cuda.machine, device)) return;
    if (shared > kernel.max_dynamic_shared(cuda.machine, device)) return;
    shared += kernel.program(cuda.machine, device)->static_shared_bytes;
    const uint32_t warps = (threads + kChip.warp_size - 1) / kChip.warp_size;
    *blocks = std::min(kChip.resident_blocks(threads, shared),
                       warps_that_fit(kernel.registers(cuda.machine)) / warps);
  });
}

KP_EXPORT Status cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks,
                                                                        const void* kernel,
                                                                        int threads, size_t shared,
                                                                        unsigned) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, kernel, threads, shared);
}

KP_PER_THREAD(cudaLaunchKernel, _ptsz);
KP_PER_THREAD(__cudaLaunchKernel, _ptsz);
KP_PER_THREAD(cudaLaunchKernelExC, _ptsz);

}  // namespace kernelproof::sim::cuda
