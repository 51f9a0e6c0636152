// Choosing a device, waiting for it and resetting it.
#include "sim/runtime/api/runtime.h"

namespace kernelproof::sim::api {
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
    thread().device = device;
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
    cuda.events.remove_if([&](const Event& event) { return event.device == device; });
    for (auto& library : cuda.libraries) library.second->forget_device(device);
    for (auto& kernel : cuda.kernels) kernel.second->dynamic_shared_limits.erase(device);
    cuda.machine.memory.release_device(device);
    cuda.machine.revive(device);
    cuda.devices_with_context.erase(device);
    thread().last_error = Status::Success;
  });
}

// For the verifier, after someone else's call: runs what is pending, and forgets every failure, so
// that the next call is not blamed for it.
KP_EXPORT Status kernelproof_sim_settle() {
  return call([&](Runtime& cuda) {
    cuda.drain_all_devices();
    for (int device = 0; device < cuda.machine.devices; ++device) cuda.machine.revive(device);
    thread().last_error = Status::Success;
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
KP_EXPORT Status cudaDeviceSetCacheConfig(int) { return Status::Success; }
KP_EXPORT Status cudaProfilerStart() { return Status::Success; }
KP_EXPORT Status cudaProfilerStop() { return Status::Success; }

}  // namespace kernelproof::sim::api
