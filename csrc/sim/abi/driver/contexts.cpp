// The driver's devices and contexts. Every context is its device's primary one.
#include <cstdio>
#include <cstring>

#include "sim/abi/common/calls.h"
#include "sim/abi/common/twins.h"
#include "sim/abi/cuda/chip.h"
#include "sim/abi/driver/contexts.h"

namespace kernelproof::sim::abi {
namespace {

// The contexts that were current before each push.
std::vector<void*>& covered_contexts() {
  thread_local auto& contexts = *new std::vector<void*>;
  return contexts;
}

void* current_context() { return thread().has_context ? context_of(thread().device) : nullptr; }

void make_current(Runtime& cuda, void* context) {
  thread().device = context ? device_of(cuda, context) : 0;
  thread().has_context = context;
}

// For a call that takes the device which the runtime's twin of it takes for granted.
Status on_device(int device, Status (*action)()) {
  const Setting chosen(thread().device, device);
  const Setting bound(thread().has_context, true);
  return action();
}

template <class Describe>
Status about_device(int device, Describe describe) {
  return call([&](Runtime& cuda) {
    cuda.machine.check_device(device);
    describe(cuda);
  });
}

}  // namespace

Status initialise(unsigned) {
  return about_device(0, [](Runtime&) {});
}

KP_EXPORT Status cudaDriverGetVersion(int* version) {
  return call([&](Runtime&) { out(version) = kCudaVersion; });
}

Status get_device(int* device, int ordinal) {
  return about_device(ordinal, [&](Runtime&) { out(device) = ordinal; });
}

Status get_name(char* name, int room, int device) {
  return about_device(device, [&](Runtime&) {
    require(room > 0, Status::InvalidValue, "there is no room for the name");
    std::snprintf(&out(name), room, "%s", device_name().c_str());
  });
}

Status get_uuid(uint8_t* uuid, int device) {
  return about_device(device, [&](Runtime&) {
    std::memset(&out(uuid), 0, 16);
    uuid[15] = device + 1;
  });
}

Status get_total_memory(size_t* bytes, int device) {
  return about_device(device, [&](Runtime&) { out(bytes) = nvidia_chip().model.memory_bytes; });
}

Status get_capability(int* major, int* minor, int device) {
  return about_device(device, [&](Runtime&) {
    out(major) = nvidia_chip().generation / 10, out(minor) = nvidia_chip().generation % 10;
  });
}

Status retain_context(void** context, int device) {
  return about_device(device, [&](Runtime& cuda) {
    out(context) = context_of(device);
    cuda.devices_with_context.insert(device);
  });
}

// Also for its flags, which only steer how the host waits.
Status release_context(int device) {
  return about_device(device, [](Runtime&) {});
}

Status reset_context(int device) { return on_device(device, cudaDeviceReset); }

Status get_context_state(int device, unsigned* flags, int* active) {
  return about_device(device, [&](Runtime& cuda) {
    out(flags) = 0;
    out(active) = cuda.devices_with_context.count(device);
  });
}

Status push_context(void* context) {
  return call([&](Runtime& cuda) {
    device_of(cuda, context);
    covered_contexts().push_back(current_context());
    make_current(cuda, context);
  });
}

Status pop_context(void** context) {
  return call([&](Runtime& cuda) {
    device_of(cuda, current_context());
    if (context) *context = current_context();
    make_current(cuda, covered_contexts().empty() ? nullptr : covered_contexts().back());
    if (!covered_contexts().empty()) covered_contexts().pop_back();
  });
}

Status create_context(void** context, unsigned, int device) {
  const Status status = retain_context(context, device);
  return status == Status::Success ? push_context(*context) : status;
}

Status create_context_with_affinity(void** context, void*, int, unsigned flags, int device) {
  return create_context(context, flags, device);
}

Status create_context_with_parameters(void** context, void*, unsigned flags, int device) {
  return create_context(context, flags, device);
}

Status destroy_context(void* context) {
  const Status status =
      call([&](Runtime& cuda) { cuda.machine.streams.drain(device_of(cuda, context)); });
  return status == Status::Success && context == current_context() ? pop_context(nullptr) : status;
}

Status get_context(void** context) {
  return call([&](Runtime&) { out(context) = current_context(); });
}

Status set_context(void* context) {
  return call([&](Runtime& cuda) { make_current(cuda, context); });
}

Status get_device_of(int* device, void* context) {
  if (!context && !thread().has_context) return Status::DeviceUninitialized;  // a way to ask
  return call(
      [&](Runtime& cuda) { out(device) = device_of(cuda, context ? context : current_context()); });
}

Status get_current_device(int* device) { return get_device_of(device, nullptr); }

Status get_context_id(void* context, uint64_t* id) {
  return call(
      [&](Runtime& cuda) { out(id) = device_of(cuda, context ? context : current_context()) + 1; });
}

Status get_context_version(void*, unsigned* version) {
  return call([&](Runtime&) { out(version) = 3020; });
}

Status synchronize_context(void* context) {
  int device;
  const Status status = get_device_of(&device, context);
  return status == Status::Success ? on_device(device, cudaDeviceSynchronize) : status;
}

Status get_stream_context(void* stream, void** context) {
  return call([&](Runtime& cuda) { out(context) = context_of(cuda.stream(stream).device); });
}

Status get_stream_contexts(void* stream, void** context, void** green) {
  if (green) *green = nullptr;
  return get_stream_context(stream, context);
}

Status enable_peer(void* context, unsigned flags) {
  int peer;
  const Status status = get_device_of(&peer, context);
  return status == Status::Success ? cudaDeviceEnablePeerAccess(peer, flags) : status;
}

Status disable_peer(void* context) {
  int peer;
  const Status status = get_device_of(&peer, context);
  return status == Status::Success ? cudaDeviceDisablePeerAccess(peer) : status;
}

Status get_loading_mode(int* mode) {
  constexpr int kLazy = 2;
  return call([&](Runtime&) { out(mode) = kLazy; });
}

KP_DRIVER(initialise, cuInit);
KP_DRIVER(cudaDriverGetVersion, cuDriverGetVersion);
KP_DRIVER(get_device, cuDeviceGet);
KP_DRIVER(get_name, cuDeviceGetName);
KP_DRIVER(get_uuid, cuDeviceGetUuid);
KP_DRIVER(get_uuid, cuDeviceGetUuid_v2);
KP_DRIVER(get_total_memory, cuDeviceTotalMem_v2);
KP_DRIVER(get_capability, cuDeviceComputeCapability);
KP_DRIVER(retain_context, cuDevicePrimaryCtxRetain);
KP_DRIVER(release_context, cuDevicePrimaryCtxRelease_v2);
KP_DRIVER(release_context, cuDevicePrimaryCtxSetFlags_v2);
KP_DRIVER(reset_context, cuDevicePrimaryCtxReset_v2);
KP_DRIVER(get_context_state, cuDevicePrimaryCtxGetState);
KP_DRIVER(create_context, cuCtxCreate_v2);
KP_DRIVER(create_context_with_affinity, cuCtxCreate_v3);
KP_DRIVER(create_context_with_parameters, cuCtxCreate_v4);
KP_DRIVER(destroy_context, cuCtxDestroy_v2);
KP_DRIVER(push_context, cuCtxPushCurrent_v2);
KP_DRIVER(pop_context, cuCtxPopCurrent_v2);
KP_DRIVER(get_context, cuCtxGetCurrent);
KP_DRIVER(set_context, cuCtxSetCurrent);
KP_DRIVER(get_current_device, cuCtxGetDevice);
KP_DRIVER(get_device_of, cuCtxGetDevice_v2);
KP_DRIVER(get_context_id, cuCtxGetId);
KP_DRIVER(get_context_version, cuCtxGetApiVersion);
KP_DRIVER(synchronize_context, cuCtxSynchronize_v2);
KP_DRIVER(enable_peer, cuCtxEnablePeerAccess);
KP_DRIVER(disable_peer, cuCtxDisablePeerAccess);
KP_DRIVER(get_loading_mode, cuModuleGetLoadingMode);
KP_DRIVER_PER_THREAD(get_stream_context, cuStreamGetCtx, _ptsz);
KP_DRIVER_PER_THREAD(get_stream_contexts, cuStreamGetCtx_v2, _ptsz);

}  // namespace kernelproof::sim::abi
