// Choosing a device, asking about it, waiting for it and resetting it.
#include "sim/runtime/cuda/runtime.h"

namespace kernelproof::sim::cuda {
namespace {

// By the numbers of cudaDeviceAttr.
int attribute_value(int device, int attribute) {
  switch (attribute) {
    case 1: return kMaxBlockThreads;
    case 2: return kChip.max_block.x;
    case 3: return kChip.max_block.y;
    case 4: return kChip.max_block.z;
    case 5: return kChip.max_grid.x;
    case 6: return kChip.max_grid.y;
    case 7: return kChip.max_grid.z;
    case 8: return kDefaultSharedBytes;
    case 9: return kConstantBytes;
    case 10: return kChip.warp_size;
    case 11: return INT32_MAX;  // the largest pitch
    case 12:
    case 82: return kRegistersPerMultiprocessor;
    case 16: return kChip.multiprocessors;
    case 33: return device;  // its PCI bus
    case 39: return kChip.threads_per_multiprocessor;
    case 75: return kArchitecture / 10;
    case 76: return kArchitecture % 10;
    case 81: return kChip.shared_bytes_per_multiprocessor;
    case 97: return kMaxSharedBytes;
    case 106: return kChip.blocks_per_multiprocessor;
    case 111: return kChip.reserved_shared_bytes_per_block;
    case 19:             // mapped host memory
    case 41:             // unified addressing
    case 78:             // stream priorities
    case 83:             // managed memory
    case 91:             // host pointers to registered memory
    case 99:             // cudaHostRegister
    case 115: return 1;  // stream-ordered allocation
    default:
      // The rest are clocks, caches and features that the simulated chip does not have.
      require(attribute > 0 && attribute < 148, Status::InvalidValue, "there is no such attribute");
      return 0;
  }
}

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
  });
}

KP_EXPORT Status cudaGetDevice(int* device) {
  return call([&](Runtime& cuda) {
    cuda.machine.check_device(thread().device);
    out(device) = thread().device;
  });
}

KP_EXPORT Status cudaDeviceGetAttribute(int* value, int attribute, int device) {
  return call([&](Runtime& cuda) {
    cuda.machine.check_device(device);
    out(value) = attribute_value(device, attribute);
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
    for (auto& kernel : cuda.kernels) kernel.second.dynamic_shared_limits.erase(device);
    cuda.machine.memory.release_device(device);
    cuda.machine.revive(device);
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

}  // namespace kernelproof::sim::cuda
