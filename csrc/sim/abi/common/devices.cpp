// Choosing a device, waiting for it and resetting it.
#include <cstdio>

#include "sim/abi/common/twins.h"

namespace kernelproof::sim::abi {
namespace {

Status set_peer_access(int peer, bool enabled) {
  return call([&](Runtime& cuda) {
    cuda.machine.check_device(peer);
    require(peer != cuda.device(), Status::InvalidDevice, "a device is not its own peer");
    require(cuda.machine.memory.set_peer_access(cuda.device(), peer, enabled),
            enabled ? Status::PeerAccessAlreadyEnabled : Status::PeerAccessNotEnabled,
            "the call changes nothing");
  });
}

}  // namespace

KP_EXPORT Status cudaGetDeviceCount(int* count) {
  return call([&](Runtime& cuda) {
    out(count) = cuda.machine.devices;
    cuda.machine.check_device(0);
  });
}

KP_EXPORT Status cudaSetDevice(int device) {
  return call([&](Runtime& cuda) {
    cuda.machine.check_device(device);
    thread().device = device, thread().has_context = true;
    cuda.devices_with_context.insert(device);
  });
}

KP_EXPORT Status cudaGetDevice(int* device) {
  return call([&](Runtime& cuda) {
    cuda.machine.check_device(thread().device);
    out(device) = thread().device;
  });
}

KP_EXPORT Status cudaDeviceSynchronize() {
  return call([&](Runtime& cuda) {
    cuda.machine.streams.synchronize_device(cuda.device());
    cuda.device();
  });
}

KP_EXPORT Status cudaDeviceReset() {
  return call([&](Runtime& cuda) {
    const int device = thread().device;
    cuda.machine.check_device(device);
    cuda.machine.streams.drain(device);
    cuda.streams.remove_if([&](Stream* stream) {
      if (stream->device != device) return false;
      cuda.machine.streams.destroy(*stream);
      return true;
    });
    cuda.events.remove_if([&](const auto& event) { return event->device == device; });
    for (auto& library : cuda.libraries) library.second->forget_device(device);
    for (auto& kernel : cuda.kernels) kernel.second->dynamic_shared_limits.erase(device);
    cuda.machine.memory.release_device(device);
    cuda.machine.revive(device);
    cuda.devices_with_context.erase(device);
    thread().last_error = Status::Success;
  });
}

KP_EXPORT Status cudaInitDevice(int device, unsigned, unsigned) {
  return call([&](Runtime& cuda) {
    cuda.machine.check_device(device);
    cuda.devices_with_context.insert(device);
  });
}

KP_EXPORT Status cudaDeviceGetPCIBusId(char* id, int room, int device) {
  return call([&](Runtime& cuda) {
    cuda.machine.check_device(device);
    require(room > 0, Status::InvalidValue, "there is no room for the id");
    std::snprintf(&out(id), room, "0000:%02X:00.0", device);
  });
}

KP_EXPORT Status cudaDeviceCanAccessPeer(int* can, int device, int peer) {
  return call([&](Runtime& cuda) {
    cuda.machine.check_device(device);
    cuda.machine.check_device(peer);
    out(can) = device != peer;
  });
}

KP_EXPORT Status cudaDeviceEnablePeerAccess(int peer, unsigned) {
  return set_peer_access(peer, true);
}
KP_EXPORT Status cudaDeviceDisablePeerAccess(int peer) { return set_peer_access(peer, false); }

// These steer how the host waits, caches and profilers, none of which can change a result.
KP_EXPORT Status cudaSetDeviceFlags(unsigned) { return Status::Success; }
KP_EXPORT Status cudaGetDeviceFlags(unsigned* flags) {
  return call([&](Runtime&) { out(flags) = 0; });
}
KP_EXPORT Status cudaDeviceSetSharedMemConfig(int) { return Status::Success; }
KP_EXPORT Status cudaDeviceSetCacheConfig(int) { return Status::Success; }
KP_EXPORT Status cudaProfilerStart() { return Status::Success; }
KP_EXPORT Status cudaProfilerStop() { return Status::Success; }

KP_DRIVER(cudaGetDeviceCount, cuDeviceGetCount);
KP_DRIVER(cudaDeviceGetPCIBusId, cuDeviceGetPCIBusId);
KP_DRIVER(cudaDeviceCanAccessPeer, cuDeviceCanAccessPeer);
KP_DRIVER(cudaDeviceSynchronize, cuCtxSynchronize);
KP_DRIVER(cudaGetDeviceFlags, cuCtxGetFlags);
KP_DRIVER(cudaDeviceSetCacheConfig, cuCtxSetCacheConfig);
KP_DRIVER(cudaProfilerStart, cuProfilerStart);
KP_DRIVER(cudaProfilerStop, cuProfilerStop);

}  // namespace kernelproof::sim::abi
