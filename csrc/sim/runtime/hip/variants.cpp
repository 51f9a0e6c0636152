// The calls that differ a little from their shared counterparts. Those that do not are in
// exports.ld.
#include <set>

#include "sim/runtime/api/runtime.h"

namespace kernelproof::sim::api {

KP_EXPORT Status cudaMemcpy(void* to, const void* from, size_t bytes, int direction);
KP_EXPORT Status cudaMemcpyAsync(void* to, const void* from, size_t bytes, int direction,
                                 void* stream);
KP_EXPORT Status cudaMemset2DAsync(void* pointer, size_t pitch, int value, size_t width,
                                   size_t height, void* stream);
KP_EXPORT Status cudaStreamSynchronize(void* stream);
KP_EXPORT Status cudaStreamGetCaptureInfo(void* stream, int* status, uint64_t* id, void** graph);
KP_EXPORT Status cudaEventCreateWithFlags(void** event, unsigned flags);
KP_EXPORT const char* cudaGetErrorName(Status status);

namespace {

enum CopyDirection { kToDevice = 1, kToHost = 2, kOnDevice = 3 };

struct PointerAttributes {
  enum Type { Unregistered, Host, Device, Managed } type;
  int device;
  const void *device_pointer, *host_pointer;
  int is_managed, flags;
};

}  // namespace

KP_EXPORT Status hipMemcpyHtoD(void* to, const void* from, size_t bytes) {
  return cudaMemcpy(to, from, bytes, kToDevice);
}
KP_EXPORT Status hipMemcpyDtoH(void* to, const void* from, size_t bytes) {
  return cudaMemcpy(to, from, bytes, kToHost);
}
KP_EXPORT Status hipMemcpyDtoD(void* to, const void* from, size_t bytes) {
  return cudaMemcpy(to, from, bytes, kOnDevice);
}
KP_EXPORT Status hipMemcpyHtoDAsync(void* to, const void* from, size_t bytes, void* stream) {
  return cudaMemcpyAsync(to, from, bytes, kToDevice, stream);
}
KP_EXPORT Status hipMemcpyDtoHAsync(void* to, const void* from, size_t bytes, void* stream) {
  return cudaMemcpyAsync(to, from, bytes, kToHost, stream);
}
KP_EXPORT Status hipMemcpyDtoDAsync(void* to, const void* from, size_t bytes, void* stream) {
  return cudaMemcpyAsync(to, from, bytes, kOnDevice, stream);
}

KP_EXPORT Status hipMemcpyWithStream(void* to, const void* from, size_t bytes, int direction,
                                     void* stream) {
  const Status status = cudaMemcpyAsync(to, from, bytes, direction, stream);
  return status == Status::Success ? cudaStreamSynchronize(stream) : status;
}

// Each byte of the word is a column of its own.
KP_EXPORT Status hipMemsetD32Async(char* pointer, uint32_t word, size_t count, void* stream) {
  Status status = Status::Success;
  for (int byte = 0; byte < 4 && status == Status::Success; ++byte) {
    status = cudaMemset2DAsync(pointer + byte, 4, word >> 8 * byte & 0xFF, 1, count, stream);
  }
  return status;
}
KP_EXPORT Status hipMemsetD32(char* pointer, uint32_t word, size_t count) {
  return hipMemsetD32Async(pointer, word, count, nullptr);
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
  return cudaStreamGetCaptureInfo(stream, status, id, nullptr);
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
  static auto& kept = *new std::set<std::string>;  // callers may hold on to the text for ever
  const std::lock_guard lock(runtime().machine.mutex);
  return kept.insert(text({"hip", name.substr(4)})).first->c_str();
}

}  // namespace kernelproof::sim::api
