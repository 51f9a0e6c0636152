// The driver's calls on primary contexts, which the runtime hands out by name.
#include "sim/runtime/api/per_thread.h"

namespace kernelproof::sim::api {
namespace {

// The devices that were current before each push. A context's handle is its device, plus 1.
std::vector<int>& covered_devices() {
  thread_local auto& devices = *new std::vector<int>;
  return devices;
}

Status get_device(int* device, int ordinal) {
  return call([&](Runtime& cuda) {
    cuda.machine.check_device(ordinal);
    out(device) = ordinal;
  });
}

Status retain_context(void** context, int device) {
  return call([&](Runtime& cuda) {
    cuda.machine.check_device(device);
    out(context) = pointer_to(device + 1);
    cuda.devices_with_context.insert(device);
  });
}

Status get_context_state(int device, unsigned* flags, int* active) {
  return call([&](Runtime& cuda) {
    cuda.machine.check_device(device);
    out(flags) = 0;
    out(active) = cuda.devices_with_context.count(device);
  });
}

Status push_context(void* context) {
  return call([&](Runtime& cuda) {
    const uint64_t device = address_of(context) - 1;
    require(device < uint64_t(cuda.machine.devices), Status::InvalidValue,
            "the context does not exist");
    covered_devices().push_back(std::exchange(thread().device, int(device)));
  });
}

Status pop_context(void** context) {
  return call([&](Runtime&) {
    require(!covered_devices().empty(), Status::InvalidValue, "no context was pushed");
    if (context) *context = pointer_to(thread().device + 1);
    thread().device = covered_devices().back();
    covered_devices().pop_back();
  });
}

void* driver_call(std::string_view name) {
  if (name == "cuDeviceGet") return reinterpret_cast<void*>(get_device);
  if (name == "cuDevicePrimaryCtxRetain") return reinterpret_cast<void*>(retain_context);
  if (name == "cuDevicePrimaryCtxGetState") return reinterpret_cast<void*>(get_context_state);
  if (name == "cuCtxPushCurrent") return reinterpret_cast<void*>(push_context);
  if (name == "cuCtxPopCurrent") return reinterpret_cast<void*>(pop_context);
  lacks(text({"the driver call ", name}));
}

}  // namespace

KP_EXPORT Status cudaGetDriverEntryPoint(const char* name, void** function, uint64_t, int* result) {
  return call([&](Runtime&) {
    require(name, Status::InvalidValue, "the name is null");
    out(function) = driver_call(name);
    if (result) *result = 0;
  });
}

KP_EXPORT Status cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned,
                                                  uint64_t flags, int* result) {
  return cudaGetDriverEntryPoint(name, function, flags, result);
}

KP_PER_THREAD(cudaGetDriverEntryPoint, _ptsz);
KP_PER_THREAD(cudaGetDriverEntryPointByVersion, _ptsz);

}  // namespace kernelproof::sim::api
