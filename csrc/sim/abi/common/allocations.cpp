// Allocating and freeing memory.
#include "sim/abi/common/nodes.h"
#include "sim/abi/common/twins.h"

namespace kernelproof::sim::abi {
namespace {

constexpr size_t kPitchAlignment = 512;

struct PointerAttributes {
  enum Type { Unregistered, Host, Device, Managed } type;
  int device;
  const void *device_pointer, *host_pointer;
};

Status allocate(void** pointer, MemoryKind kind, size_t bytes) {
  return call([&](Runtime& cuda) {
    cuda.refuse_during_capture();
    out(pointer) = nullptr;
    *pointer = pointer_to(cuda.allocate(cuda.device(), kind, bytes));
  });
}

bool is_host_kind(MemoryKind kind) {
  return kind == MemoryKind::Pinned || kind == MemoryKind::Registered;
}

const Allocation& starting_at(Runtime& cuda, const void* pointer, bool on_host) {
  const Allocation* allocation = cuda.machine.memory.resolve(address_of(pointer), 1);
  require(allocation && allocation->range.begin == address_of(pointer), Status::InvalidValue,
          "the pointer is not the start of an allocation");
  require(is_host_kind(allocation->kind) == on_host, Status::InvalidValue,
          "the memory was allocated by another kind of call");
  return *allocation;
}

// Freeing waits for the work that may still use the memory, unless that came from a stream's pool.
Status release(void* pointer, bool on_host) {
  return call([&](Runtime& cuda) {
    cuda.refuse_during_capture();
    if (!pointer) return void(cuda.device());
    const Allocation& allocation = starting_at(cuda, pointer, on_host);
    const int device = allocation.device;
    if (allocation.kind != MemoryKind::Device) {
      cuda.drain_all_devices();
    } else if (!cuda.pool_memory.erase(address_of(pointer))) {
      cuda.machine.streams.drain(device);
    }
    if (cuda.graph_memory.count(address_of(pointer)))
      return node_that_frees(cuda, pointer).job.run();
    cuda.machine.memory.release(starting_at(cuda, pointer, on_host));  // that work may free it too
    cuda.machine.check_alive(device);
  });
}

// Work that no stream orders with an allocation or a free races with the memory's other owner.
void note_change_of_owner(AddressSpace& memory, AddressRange range) {
  if (memory.footprint) memory.footprint->add(Use::Write, range.begin, range.end - range.begin);
}

Node allocating_node(Runtime& cuda, const Work& run) {
  return {NodeKind::Allocate, {JobKind::Upkeep, "an allocation", run, cuda.origin()}};
}

}  // namespace

// Once the graph has gone, what its last launch left in use is memory like any other.
Node node_that_allocates(Runtime& cuda, AddressRange range) {
  cuda.graph_memory[range.begin] = false;
  const std::shared_ptr<void> owner(nullptr, [&cuda, range](void*) {
    if (!cuda.graph_memory[range.begin]) cuda.machine.retire(range.begin);
    cuda.graph_memory.erase(range.begin);
  });
  const Work run = [&cuda, range, owner] {
    note_change_of_owner(cuda.machine.memory, range);
    cuda.graph_memory[range.begin] = true;
  };
  return allocating_node(cuda, run);
}

// Unless a node allocated it, it goes when the graph does.
Node node_that_frees(Runtime& cuda, const void* pointer) {
  AddressSpace& memory = cuda.machine.memory;
  const AddressRange range = starting_at(cuda, pointer, false).range;
  const std::shared_ptr<void> owner(nullptr, [&cuda, range](void*) {
    if (!cuda.graph_memory.count(range.begin)) cuda.machine.retire(range.begin);
  });
  const Work run = [&cuda, &memory, range, owner] {
    note_change_of_owner(memory, range);
    if (cuda.graph_memory.count(range.begin)) cuda.graph_memory[range.begin] = false;
    if (Allocation* allocation = memory.find(range.begin)) {
      allocation->set_uninitialised(range.begin, range.end - range.begin);
    }
  };
  return {NodeKind::Free, {JobKind::Upkeep, "a free", run, cuda.origin()}};
}

KP_EXPORT Status cudaMalloc(void** pointer, size_t bytes) {
  return allocate(pointer, MemoryKind::Device, bytes);
}

KP_EXPORT Status cudaMallocPitch(void** pointer, size_t* pitch, size_t width, size_t height) {
  size_t bytes = SIZE_MAX;
  const Status status = call([&](Runtime&) {
    out(pitch) = (std::min(width, SIZE_MAX / 2) + kPitchAlignment - 1) & -kPitchAlignment;
    if (__builtin_mul_overflow(*pitch, height, &bytes)) bytes = SIZE_MAX;
  });
  return status == Status::Success ? cudaMalloc(pointer, bytes) : status;
}

KP_EXPORT Status cudaMallocManaged(void** pointer, size_t bytes, unsigned) {
  return allocate(pointer, MemoryKind::Managed, bytes);
}

KP_EXPORT Status cudaMallocHost(void** pointer, size_t bytes) {
  return allocate(pointer, MemoryKind::Pinned, bytes);
}

KP_EXPORT Status cudaHostAlloc(void** pointer, size_t bytes, unsigned) {
  return cudaMallocHost(pointer, bytes);
}

KP_EXPORT Status cudaFree(void* pointer) { return release(pointer, false); }
KP_EXPORT Status cudaFreeHost(void* pointer) { return release(pointer, true); }
KP_EXPORT Status cudaHostUnregister(void* pointer) { return release(pointer, true); }

KP_EXPORT Status cudaHostRegister(void* pointer, size_t bytes, unsigned) {
  return call([&](Runtime& cuda) {
    require(pointer && bytes && !is_device_address(address_of(pointer)), Status::InvalidValue,
            "the range is not host memory");
    cuda.machine.memory.register_host(cuda.device(), address_of(pointer), bytes);
  });
}

KP_EXPORT Status cudaHostGetDevicePointer(void** device_pointer, void* pointer, unsigned) {
  return call([&](Runtime& cuda) {
    const Allocation* allocation = cuda.machine.memory.find(address_of(pointer));
    require(allocation && allocation->kind != MemoryKind::Device, Status::InvalidValue,
            "the pointer is not pinned host memory");
    out(device_pointer) = pointer;
  });
}

KP_EXPORT Status cudaMallocAsync(void** pointer, size_t bytes, void* handle) {
  return call([&](Runtime& cuda) {
    Stream& stream = cuda.stream(handle);
    out(pointer) = nullptr;
    const uint64_t address = cuda.allocate(stream.device, MemoryKind::Device, bytes);
    if (!bytes) return;
    const AddressRange range{address, address + bytes};
    const Work run = [&memory = cuda.machine.memory, range] {
      note_change_of_owner(memory, range);
    };
    cuda.enqueue(stream,
                 stream.capture ? node_that_allocates(cuda, range) : allocating_node(cuda, run));
    if (!stream.capture && thread().vendor == Vendor::Nvidia) cuda.pool_memory.insert(address);
    *pointer = pointer_to(address);
  });
}

KP_EXPORT Status cudaFreeAsync(void* pointer, void* handle) {
  return call([&](Runtime& cuda) {
    if (!pointer) return;
    starting_at(cuda, pointer, false);
    Stream& stream = cuda.stream(handle);
    cuda.pool_memory.erase(address_of(pointer));
    if (stream.capture || cuda.graph_memory.count(address_of(pointer))) {
      return cuda.enqueue(stream, node_that_frees(cuda, pointer));
    }
    const Work run = [&cuda, pointer] {
      const Allocation& allocation = starting_at(cuda, pointer, false);
      note_change_of_owner(cuda.machine.memory, allocation.range);
      cuda.machine.memory.release(allocation);
    };
    cuda.enqueue(stream, {NodeKind::Free, {JobKind::Upkeep, "a free", run, cuda.origin()}});
  });
}

KP_EXPORT Status cudaMemGetInfo(size_t* free, size_t* total) {
  return call([&](Runtime& cuda) {
    if (free) *free = cuda.chip().model.memory_bytes - cuda.machine.memory.used(cuda.device());
    if (total) *total = cuda.chip().model.memory_bytes;
  });
}

KP_EXPORT Status cudaPointerGetAttributes(PointerAttributes* attributes, const void* pointer) {
  return call([&](Runtime& cuda) {
    const Allocation* allocation = cuda.machine.memory.find(address_of(pointer));
    if (!allocation) {
      out(attributes) = {PointerAttributes::Unregistered, -2, nullptr, pointer};
    } else if (allocation->kind == MemoryKind::Device) {
      out(attributes) = {PointerAttributes::Device, allocation->device, pointer, nullptr};
    } else {
      out(attributes) = {
          is_host_kind(allocation->kind) ? PointerAttributes::Host : PointerAttributes::Managed,
          allocation->device, pointer, pointer};
    }
  });
}

KP_PER_THREAD(cudaMallocAsync, _ptsz);
KP_PER_THREAD(cudaFreeAsync, _ptsz);

KP_HIP(cudaMalloc, hipMalloc);
KP_HIP(cudaMalloc, hipExtMallocWithFlags);
KP_HIP(cudaMallocPitch, hipMallocPitch);
KP_HIP(cudaMallocAsync, hipMallocAsync);
KP_HIP(cudaMemGetInfo, hipMemGetInfo);
KP_DRIVER(cudaMalloc, cuMemAlloc_v2);
KP_DRIVER(cudaMallocPitch, cuMemAllocPitch_v2);
KP_DRIVER(cudaMallocManaged, cuMemAllocManaged);
KP_DRIVER(cudaMallocHost, cuMemAllocHost_v2);
KP_DRIVER(cudaHostAlloc, cuMemHostAlloc);
KP_DRIVER(cudaFree, cuMemFree_v2);
KP_DRIVER(cudaFreeHost, cuMemFreeHost);
KP_DRIVER(cudaHostRegister, cuMemHostRegister_v2);
KP_DRIVER(cudaHostUnregister, cuMemHostUnregister);
KP_DRIVER(cudaHostGetDevicePointer, cuMemHostGetDevicePointer_v2);
KP_DRIVER(cudaMemGetInfo, cuMemGetInfo_v2);
KP_DRIVER_PER_THREAD(cudaMallocAsync, cuMemAllocAsync, _ptsz);
KP_DRIVER_PER_THREAD(cudaFreeAsync, cuMemFreeAsync, _ptsz);

}  // namespace kernelproof::sim::abi
