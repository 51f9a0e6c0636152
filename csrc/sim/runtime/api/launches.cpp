// Launching kernels, and asking about them.
#include "sim/runtime/api/per_thread.h"

namespace kernelproof::sim::api {
namespace {

struct LaunchAttribute {
  enum Id {
    Ignore = 0,
    AccessPolicyWindow = 1,
    Cooperative = 2,
    ProgrammaticSerialization = 6,
    Priority = 8
  } id;
  uint64_t value[8];
};

struct LaunchConfig {
  Dim3 grid, block;
  size_t dynamic_shared;
  void* stream;
  const LaunchAttribute* attributes = nullptr;
  unsigned attribute_count = 0;
};

// Between <<<...>>> and the kernel's stub. Arguments may launch kernels of their own.
std::vector<LaunchConfig>& pending_configs() {
  thread_local auto& configs = *new std::vector<LaunchConfig>;
  return configs;
}

Status launch_kernel(const void* kernel, const LaunchConfig& config, void** arguments,
                     bool cooperative) {
  return launching_call([&](Runtime& cuda) {
    Stream& stream = cuda.stream(config.stream);
    require(stream.device == cuda.device(), Status::InvalidResourceHandle,
            "the stream belongs to another device than the current one");
    const auto prepare = cooperative ? &Kernel::prepare_cooperative : &Kernel::prepare;
    const Kernel& chosen = cuda.kernel(kernel);
    const Work work = KernelWork{demangled(chosen.symbol),
                                 (chosen.*prepare)(cuda.machine, stream.device, config.grid,
                                                   config.block, config.dynamic_shared, arguments)};
    cuda.machine.streams.enqueue(stream, work);
    cuda.note_queued(stream, work);
  });
}

}  // namespace

Work Kernel::prepare_cooperative(Machine&, int, Dim3, Dim3, uint64_t, void* const*) const {
  lacks("cooperative launches");
}

KP_EXPORT unsigned __cudaPushCallConfiguration(Dim3 grid, Dim3 block, size_t shared, void* stream) {
  pending_configs().push_back({grid, block, shared, stream});
  return 0;
}

KP_EXPORT Status __cudaPopCallConfiguration(Dim3* grid, Dim3* block, size_t* shared,
                                            void** stream) {
  return launching_call([&](Runtime&) {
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
  return launch_kernel(kernel, {grid, block, shared, handle}, arguments, false);
}

KP_EXPORT Status cudaLaunchCooperativeKernel(const void* kernel, Dim3 grid, Dim3 block,
                                             void** arguments, size_t shared, void* handle) {
  return launch_kernel(kernel, {grid, block, shared, handle}, arguments, true);
}

KP_EXPORT Status __cudaLaunchKernel(const void* kernel, Dim3 grid, Dim3 block, void** arguments,
                                    size_t shared, void* stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared, stream);
}

KP_EXPORT Status cudaLaunchKernelExC(const LaunchConfig* config, const void* kernel,
                                     void** arguments) {
  if (!config) return launching_call([&](Runtime&) { out(config); });
  bool cooperative = false;
  for (unsigned index = 0; index < config->attribute_count; ++index) {
    // The others are hints: an order that obeys the stream satisfies them all.
    const LaunchAttribute::Id id = config->attributes[index].id;
    if (id == LaunchAttribute::Cooperative) {
      cooperative = int(config->attributes[index].value[0]);
    } else if (id != LaunchAttribute::Ignore && id != LaunchAttribute::AccessPolicyWindow &&
               id != LaunchAttribute::ProgrammaticSerialization &&
               id != LaunchAttribute::Priority) {
      lacks(text({"the launch attribute ", int(id)}));
    }
  }
  return launch_kernel(kernel, *config, arguments, cooperative);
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
    const auto parameters = cuda.kernel(kernel).parameters(cuda.machine, cuda.device());
    require(index < parameters.size(), Status::InvalidValue, "there is no such parameter");
    if (offset) *offset = parameters[index].offset;
    if (bytes) *bytes = parameters[index].bytes;
  });
}

// A preference, and there is no cache.
KP_EXPORT Status cudaFuncSetCacheConfig(const void* kernel, int) {
  return call([&](Runtime& cuda) { cuda.kernel(kernel); });
}

KP_PER_THREAD(cudaLaunchKernel, _ptsz);
KP_PER_THREAD(cudaLaunchCooperativeKernel, _ptsz);
KP_PER_THREAD(__cudaLaunchKernel, _ptsz);
KP_PER_THREAD(cudaLaunchKernelExC, _ptsz);

}  // namespace kernelproof::sim::api
