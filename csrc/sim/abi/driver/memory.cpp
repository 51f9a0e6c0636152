// The driver's ways to ask about a pointer, and to describe a copy.
#include <cstring>

#include "sim/abi/common/calls.h"
#include "sim/abi/common/twins.h"
#include "sim/abi/driver/contexts.h"

namespace kernelproof::sim::abi {
namespace {

enum MemoryType { kHostMemory = 1, kDeviceMemory = 2, kArray = 3 };

struct PlaneCopy {
  struct End {
    size_t x, y;
    MemoryType type;
    char *host, *device;
    void* array;
    size_t pitch;

    char* start() const {
      if (type == kArray) lacks("arrays");
      return (type == kHostMemory ? host : device) + y * pitch + x;
    }
  };
  End from, to;
  size_t width, height;
};

// By the numbers of CUpointer_attribute. Without an allocation, each is 0.
void describe_pointer(const Allocation* allocation, uint64_t address, int attribute, void* into) {
  require(into, Status::InvalidValue, "the pointer for the result is null");
  const auto give = [&](auto value) {
    if (!allocation) value = {};
    std::memcpy(into, &value, sizeof value);
  };
  const MemoryKind kind = allocation ? allocation->kind : MemoryKind::Device;
  const AddressRange range = allocation ? allocation->range : AddressRange{};
  const int device = allocation ? std::max(allocation->device, 0) : 0;
  const bool on_host = kind == MemoryKind::Pinned || kind == MemoryKind::Registered;
  switch (attribute) {
    case 1: return give(context_of(device));
    case 2: return give(on_host ? kHostMemory : kDeviceMemory);
    case 3: return give(address);
    case 4: return give(kind == MemoryKind::Device ? 0 : address);
    case 7:  // an id
    case 11: return give(range.begin);
    case 8: return give(int(kind == MemoryKind::Managed));
    case 9: return give(device);
    case 12: return give(range.end - range.begin);
    case 13: return give(1);  // it is mapped
    case 16: return give(3);  // for reading and writing
    case 6:
    case 10:
    case 15: return give(0);  // it is not for other processes or devices to share
    case 14:
    case 17: return give(nullptr);  // and in no pool
    default: lacks(text({"the pointer attribute ", attribute}));
  }
}

}  // namespace

// Libraries ask this to tell host pointers from others, so the refusal is an answer and no failure.
Status get_pointer_attribute(void* value, int attribute, uint64_t address) {
  constexpr int kDevicePointer = 3;
  // On hardware a freed tensor's pointer is still the device's, and the kernel gets to use it.
  if (value && attribute == kDevicePointer && is_device_address(address)) {
    *static_cast<uint64_t*>(value) = address;
    return Status::Success;
  }
  const Allocation* allocation = nullptr;
  const Status status = call([&](Runtime& cuda) {
    allocation = cuda.machine.memory.find(address);
    if (allocation) describe_pointer(allocation, address, attribute, value);
  });
  return allocation ? status : Status::InvalidValue;
}

Status get_pointer_attributes(unsigned count, const int* attributes, void** values,
                              uint64_t address) {
  return call([&](Runtime& cuda) {
    for (unsigned index = 0; index < count; ++index) {
      describe_pointer(cuda.machine.memory.find(address), address, given(attributes + index),
                       given(values + index));
    }
  });
}

Status get_address_range(uint64_t* base, size_t* bytes, uint64_t address) {
  return call([&](Runtime& cuda) {
    const Allocation* allocation = cuda.machine.memory.find(address);
    require(allocation, Status::SymbolNotFound, "the pointer is in no allocation");
    if (base) *base = allocation->range.begin;
    if (bytes) *bytes = allocation->range.end - allocation->range.begin;
  });
}

template <class Copy>
Status with_plane(const PlaneCopy* plane, Copy copy) {
  char *to, *from;
  const Status status =
      call([&](Runtime&) { to = given(plane).to.start(), from = plane->from.start(); });
  return status == Status::Success ? copy(to, from) : status;
}

Status copy_plane(const PlaneCopy* plane) {
  return with_plane(plane, [&](char* to, char* from) {
    return cudaMemcpy2D(to, plane->to.pitch, from, plane->from.pitch, plane->width, plane->height,
                        kInferred);
  });
}

Status copy_plane_async(const PlaneCopy* plane, void* stream) {
  return with_plane(plane, [&](char* to, char* from) {
    return cudaMemcpy2DAsync(to, plane->to.pitch, from, plane->from.pitch, plane->width,
                             plane->height, kInferred, stream);
  });
}

Status copy_between_contexts(void* to, void*, const void* from, void*, size_t bytes, void* stream) {
  return cudaMemcpyAsync(to, from, bytes, kDeviceToDevice, stream);
}

KP_DRIVER(get_pointer_attribute, cuPointerGetAttribute);
KP_DRIVER(get_pointer_attributes, cuPointerGetAttributes);
KP_DRIVER(get_address_range, cuMemGetAddressRange_v2);
KP_DRIVER_PER_THREAD(copy_plane, cuMemcpy2D_v2, _ptds);
KP_DRIVER_PER_THREAD(copy_plane, cuMemcpy2DUnaligned_v2, _ptds);
KP_DRIVER_PER_THREAD(copy_plane_async, cuMemcpy2DAsync_v2, _ptsz);
KP_DRIVER_PER_THREAD(copy_between_contexts, cuMemcpyPeerAsync, _ptsz);

}  // namespace kernelproof::sim::abi
