// Launching kernels, and asking about them.
#include "sim/abi/common/nodes.h"
#include "sim/abi/common/twins.h"

namespace kernelproof::sim::abi {
namespace {

struct LaunchAttribute {
  enum Id {
    Ignore = 0,
    AccessPolicyWindow = 1,
    Cooperative = 2,
    ClusterSize = 4,
    ClusterPolicy = 5,
    ProgrammaticSerialization = 6,
    Priority = 8,
    SyncDomainMap = 9,
    SyncDomain = 10,
    Carveout = 14,
  } id;
  alignas(8) uint32_t value[16];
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

Manner read_attributes(const LaunchConfig& config, bool cooperative) {
  Manner manner{cooperative};
  for (unsigned index = 0; index < config.attribute_count; ++index) {
    const auto& [id, value] = given(config.attributes + index);
    switch (id) {
      case LaunchAttribute::Cooperative: manner.is_cooperative |= value[0]; break;
      case LaunchAttribute::ClusterSize: manner.cluster = {value[0], value[1], value[2]}; break;
      case LaunchAttribute::ProgrammaticSerialization: manner.starts_early = value[0]; break;
      // These are hints: an order that obeys the stream satisfies them all.
      case LaunchAttribute::Ignore:
      case LaunchAttribute::AccessPolicyWindow:
      case LaunchAttribute::ClusterPolicy:
      case LaunchAttribute::Priority:
      case LaunchAttribute::SyncDomainMap:
      case LaunchAttribute::SyncDomain:
      case LaunchAttribute::Carveout: break;
      default: lacks(text({"the launch attribute ", int(id)}));
    }
  }
  return manner;
}

// `extra` lists keys and values. HIP ends it with a key of its own.
std::vector<void*> unpacked(const std::vector<Kernel::Parameter>& parameters, void* const* extra) {
  enum Key : uint64_t { kBuffer = 1, kBufferSize = 2, kEnd = 3 };
  char* buffer = nullptr;
  size_t bytes = 0;
  for (; *extra && address_of(*extra) != kEnd; extra += 2) {
    const uint64_t key = address_of(*extra);
    require((key == kBuffer || key == kBufferSize) && extra[1], Status::InvalidValue,
            "`extra` holds something other than the arguments' buffer and its size");
    key == kBuffer ? void(buffer = static_cast<char*>(extra[1]))
                   : void(bytes = *static_cast<size_t*>(extra[1]));
  }
  std::vector<void*> arguments;
  for (const Kernel::Parameter& parameter : parameters) {
    require(buffer && parameter.offset + parameter.bytes <= bytes, Status::InvalidValue,
            "the buffer in `extra` is too short for the kernel's arguments");
    arguments.push_back(buffer + parameter.offset);
  }
  return arguments;
}

// A node's own copy of its arguments, for a program that asks for them.
struct KeptArguments {
  std::vector<std::string> values;
  std::vector<void*> pointers;
};

// Any word of them may be a pointer.
std::set<const Allocation*> pointed_to(const AddressSpace& memory, const KeptArguments& arguments) {
  std::set<const Allocation*> owners;
  for (const std::string& argument : arguments.values) {
    for (size_t at = 0; at + sizeof(uint64_t) <= argument.size(); at += sizeof(uint64_t)) {
      uint64_t word;
      std::memcpy(&word, &argument[at], sizeof word);
      if (const Allocation* owner = memory.find(word)) owners.insert(owner);
    }
  }
  return owners;
}

// A table may lead a kernel to any memory of the host, so all of it counts while there is little.
std::vector<HostUse> host_uses_of(const AddressSpace& memory, const KeptArguments& arguments) {
  constexpr size_t kMostUnnamed = 64;
  if (!memory.has_host_memory()) return {};
  std::set<const Allocation*> owners = pointed_to(memory, arguments);
  if (const auto all = memory.on_host(kMostUnnamed + 1); all.size() <= kMostUnnamed) {
    owners.insert(all.begin(), all.end());
  } else if (memory.managed().size() <= kMostUnnamed) {
    for (const uint64_t address : memory.managed()) owners.insert(memory.find(address));
  }
  std::vector<HostUse> uses;
  for (const Allocation* owner : owners) {
    if (owner->kind != MemoryKind::Device)
      uses.push_back({owner->range.begin, owner->range.end, true});
  }
  return uses;
}

// The runtime lets it run, but only now, and not when the graph does.
void check_beside_capture(Machine& machine, const Node& node) {
  const Capture* capture = machine.memory.has_tensors ? machine.streams.own_capture() : nullptr;
  if (!capture) return;
  const auto launch = std::any_cast<KernelParameters>(node.parameters);
  KeptArguments arguments;
  size_t index = 0;
  for (const auto& parameter :
       runtime().kernel(launch.kernel).parameters(machine, thread().device)) {
    arguments.values.emplace_back(static_cast<char*>(launch.arguments[index++]), parameter.bytes);
  }
  for (const Allocation* owner : pointed_to(machine.memory, arguments)) {
    if (owner->serial <= capture->allocations_before) continue;
    Finding finding{FindingKind::StreamRace,
                    "a kernel uses a tensor of the graph that is being captured, but is launched "
                    "on another stream, so the graph will not have it",
                    node.job.name};
    finding.launched_from = node.job.origin.lines();
    return machine.journal.add(finding);
  }
}

Status launch_kernel(const void* kernel, const LaunchConfig& config, void** arguments,
                     bool cooperative, void** extra = nullptr) {
  return launching_call([&](Runtime& cuda) {
    Stream& stream = cuda.stream(config.stream);
    require(stream.device == cuda.device(), Status::InvalidResourceHandle,
            "the stream belongs to another device than the current one");
    const uint32_t shared = std::min<size_t>(config.dynamic_shared, UINT32_MAX);
    const KernelParameters launch{kernel, config.grid, config.block, shared, arguments, extra};
    Node node = node_for(cuda, launch, read_attributes(config, cooperative));
    if (!stream.capture) check_beside_capture(cuda.machine, node);
    cuda.enqueue(stream, std::move(node));
  });
}

}  // namespace

Node node_for(Runtime& cuda, const KernelParameters& launch, Manner manner) {
  const Origin origin = cuda.origin();
  Machine& machine = cuda.machine;
  const Setting for_refusals(machine.journal.origin, origin);
  const Kernel& kernel = cuda.kernel(launch.kernel);
  const int device = cuda.device();
  require(!(launch.arguments && launch.extra), Status::InvalidValue,
          "the arguments are given twice");
  const std::vector<Kernel::Parameter> parameters = kernel.parameters(machine, device);
  std::vector<void*> in_buffer;
  if (launch.extra) in_buffer = unpacked(parameters, launch.extra);
  void* const* const arguments = launch.extra ? in_buffer.data() : launch.arguments;
  Work run = kernel.prepare(machine, device, launch.grid, launch.block, launch.dynamic_shared,
                            arguments, manner);

  const auto kept = std::make_shared<KeptArguments>();
  for (size_t index = 0; index < parameters.size(); ++index) {
    kept->values.emplace_back(static_cast<char*>(arguments[index]), parameters[index].bytes);
  }
  for (std::string& value : kept->values) kept->pointers.push_back(value.data());
  KernelParameters own = launch;
  own.arguments = kept->pointers.data(), own.extra = nullptr;
  return {NodeKind::Kernel,
          {JobKind::Kernel, demangled(kernel.symbol), [run = std::move(run), kept] { run(); },
           origin, machine.memory.has_host_memory(), host_uses_of(machine.memory, *kept),
           manner.starts_early, kernel.habits(machine, device)},
          own};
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
  return launch_kernel(kernel, *config, arguments, false);
}

Status launch_function(const void* kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                       unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                       void* stream, void** arguments, void** extra) {
  const LaunchConfig config{{grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared, stream};
  return launch_kernel(kernel, config, arguments, false, extra);
}

Status launch_cooperative_function(const void* kernel, unsigned grid_x, unsigned grid_y,
                                   unsigned grid_z, unsigned block_x, unsigned block_y,
                                   unsigned block_z, unsigned shared, void* stream,
                                   void** arguments) {
  const LaunchConfig config{{grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared, stream};
  return launch_kernel(kernel, config, arguments, true);
}

// The driver's size of shared memory has 32 bits, and padding after it.
Status launch_function_as_configured(const LaunchConfig* config, const void* kernel,
                                     void** arguments, void** extra) {
  if (!config) return launching_call([&](Runtime&) { out(config); });
  LaunchConfig own = *config;
  own.dynamic_shared = uint32_t(own.dynamic_shared);
  return launch_kernel(kernel, own, arguments, false, extra);
}

KP_EXPORT Status cudaOccupancyMaxActiveBlocksPerMultiprocessor(int*, const void*, int, size_t);

// A chip's groups of multiprocessors are uneven, so hardware holds a few fewer.
KP_EXPORT Status cudaOccupancyMaxActiveClusters(int* clusters, const void* kernel,
                                                const LaunchConfig* config) {
  if (!config) return call([&](Runtime&) { out(config); });
  const Status status = cudaOccupancyMaxActiveBlocksPerMultiprocessor(
      clusters, kernel, config->block.volume(), uint32_t(config->dynamic_shared));
  return status != Status::Success ? status : call([&](Runtime& cuda) {
    const uint64_t size = read_attributes(*config, false).cluster.value_or(Dim3{}).volume();
    *clusters = *clusters * cuda.chip().model.multiprocessors / std::max<uint64_t>(size, 1);
  });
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

KP_EXPORT Status cudaGetFuncBySymbol(const void** kernel, const void* host_function) {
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

KP_EXPORT Status cudaFuncSetSharedMemConfig(const void* kernel, int config) {
  return cudaFuncSetCacheConfig(kernel, config);
}

KP_PER_THREAD(cudaLaunchKernel, _ptsz);
KP_PER_THREAD(cudaLaunchCooperativeKernel, _ptsz);
KP_PER_THREAD(__cudaLaunchKernel, _ptsz);
KP_PER_THREAD(cudaLaunchKernelExC, _ptsz);

KP_HIP(launch_function, hipModuleLaunchKernel);
KP_DRIVER_PER_THREAD(launch_function, cuLaunchKernel, _ptsz);
KP_DRIVER_PER_THREAD(launch_cooperative_function, cuLaunchCooperativeKernel, _ptsz);
KP_DRIVER_PER_THREAD(launch_function_as_configured, cuLaunchKernelEx, _ptsz);
KP_DRIVER(cudaOccupancyMaxActiveClusters, cuOccupancyMaxActiveClusters);
KP_DRIVER(cudaGetKernel, cuKernelGetFunction);
KP_DRIVER(cudaFuncGetName, cuFuncGetName);
KP_DRIVER(cudaFuncGetName, cuKernelGetName);
KP_DRIVER(cudaFuncGetParamInfo, cuFuncGetParamInfo);
KP_DRIVER(cudaFuncGetParamInfo, cuKernelGetParamInfo);
KP_DRIVER(cudaFuncSetCacheConfig, cuFuncSetCacheConfig);
KP_DRIVER(cudaFuncSetCacheConfig, cuKernelSetCacheConfig);
KP_DRIVER(cudaFuncSetCacheConfig, cuFuncSetSharedMemConfig);
KP_DRIVER(cudaFuncSetCacheConfig, cuFuncLoad);

}  // namespace kernelproof::sim::abi
