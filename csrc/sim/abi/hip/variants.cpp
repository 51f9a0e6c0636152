// The calls that differ a little from their shared counterparts. Those that do not are in
// exports.ld.
#include "sim/abi/common/calls.h"

namespace kernelproof::sim::abi {
namespace {

struct PointerAttributes {
  enum Type { Unregistered, Host, Device, Managed } type;
  int device;
  const void *device_pointer, *host_pointer;
  int is_managed, flags;
};

}  // namespace

KP_EXPORT Status hipMemcpyWithStream(void* to, const void* from, size_t bytes, int direction,
                                     void* stream) {
  const Status status = cudaMemcpyAsync(to, from, bytes, direction, stream);
  return status == Status::Success ? cudaStreamSynchronize(stream) : status;
}

KP_EXPORT Status hipPointerGetAttributes(PointerAttributes* attributes, const void* pointer) {
  return call([&](Runtime& hip) {
    const Allocation* allocation = hip.machine.memory.find(address_of(pointer));
    if (!allocation) return void(out(attributes) = {PointerAttributes::Unregistered, -2});
    const bool on_device = allocation->kind == MemoryKind::Device;
    const bool managed = allocation->kind == MemoryKind::Managed;
    out(attributes) = {on_device ? PointerAttributes::Device
                       : managed ? PointerAttributes::Managed
                                 : PointerAttributes::Host,
                       allocation->device, pointer, on_device ? nullptr : pointer, managed};
  });
}

// Managed memory is where both sides reach it already.
KP_EXPORT Status hipMemPrefetchAsync(const void* pointer, size_t bytes) {
  return call([&](Runtime& hip) { hip.machine.memory.resolve(address_of(pointer), bytes); });
}

KP_EXPORT Status hipStreamGetCaptureInfo(void* stream, int* status, uint64_t* id) {
  return cudaStreamGetCaptureInfo_v2(stream, status, id, nullptr, nullptr, nullptr);
}

// The highest flags choose how far an event flushes the caches.
KP_EXPORT Status hipEventCreateWithFlags(void** event, unsigned flags) {
  return cudaEventCreateWithFlags(event, flags & 0x1FFFFFFF);
}

KP_EXPORT const char* hipGetErrorName(Status status) {
  switch (status) {
    case Status::MemoryAllocation: return "hipErrorOutOfMemory";
    case Status::InvalidKernelImage: return "hipErrorInvalidImage";
    case Status::NoKernelImageForDevice: return "hipErrorNoBinaryForGpu";
    case Status::InvalidResourceHandle: return "hipErrorInvalidHandle";
    case Status::SymbolNotFound: return "hipErrorNotFound";
    case Status::LaunchTimeout: return "hipErrorLaunchTimeOut";
    default: break;
  }
  const std::string_view name = cudaGetErrorName(status);
  if (name.substr(0, 4) != "cuda") return "hipErrorUnknown";
  return kept_for_ever(text({"hip", name.substr(4)}));
}

}  // namespace kernelproof::sim::abi
