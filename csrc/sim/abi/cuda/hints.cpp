// Calls that steer migration, caches and pools. None can change a result, so they are only checked.
#include <cstring>

#include "sim/abi/common/calls.h"
#include "sim/abi/common/twins.h"

namespace kernelproof::sim::abi {
namespace {

// By the numbers of cudaLimit: stack, printf buffer, heap, two for launches from the device, and
// two for the L2 cache.
size_t& limit_numbered(Runtime& cuda, int limit) {
  using Limits = std::array<size_t, 7>;
  constexpr Limits kDefaults = {1 << 10, 1 << 20, 8 << 20, 2, 2048, 64, 0};
  static auto& by_device = *new std::map<int, Limits>;
  require(size_t(limit) < kDefaults.size(), Status::InvalidValue, "there is no such limit");
  return by_device.try_emplace(cuda.device(), kDefaults).first->second[limit];
}

Status check_managed(const void* pointer, size_t bytes) {
  return call([&](Runtime& cuda) {
    const Allocation* allocation = cuda.machine.memory.resolve(address_of(pointer), bytes);
    require(allocation && allocation->kind == MemoryKind::Managed, Status::InvalidValue,
            "the range is not managed memory");
  });
}

struct PoolProperties {
  static constexpr int kOnADevice = 1;
  int type, handle_types, location, device;
};

// A pool is only the number of its device.
Handles<int>& pools() {
  static auto& all = *new Handles<int>("the memory pool does not exist");
  return all;
}

}  // namespace

KP_EXPORT Status cudaDeviceSetLimit(int limit, size_t value) {
  return call([&](Runtime& cuda) { limit_numbered(cuda, limit) = value; });
}

KP_EXPORT Status cudaDeviceGetLimit(size_t* value, int limit) {
  return call([&](Runtime& cuda) { out(value) = limit_numbered(cuda, limit); });
}

// The arguments after the range differ between versions of CUDA.
KP_EXPORT Status cudaMemPrefetchAsync(const void* at, size_t bytes) {
  return check_managed(at, bytes);
}
KP_EXPORT Status cudaMemPrefetchAsync_v2(const void* at, size_t bytes) {
  return check_managed(at, bytes);
}
KP_EXPORT Status cudaMemAdvise(const void* at, size_t bytes) { return check_managed(at, bytes); }
KP_EXPORT Status cudaMemAdvise_v2(const void* at, size_t bytes) { return check_managed(at, bytes); }
KP_EXPORT Status cudaStreamAttachMemAsync(void*, void* at, size_t bytes) {
  return check_managed(at, bytes);
}

KP_EXPORT Status cudaCtxResetPersistingL2Cache() { return Status::Success; }

KP_EXPORT Status cudaStreamSetAttribute(void* stream, int, const void*) {
  return call([&](Runtime& cuda) { cuda.stream(stream); });
}

KP_EXPORT Status cudaGraphKernelNodeSetAttribute(void*, int attribute, const void*) {
  constexpr int kAccessPolicyWindow = 1, kPriority = 8;
  return call([&](Runtime&) {
    if (attribute == kAccessPolicyWindow || attribute == kPriority) return;
    lacks(text({"the node attribute ", attribute}));
  });
}

KP_EXPORT Status cudaDeviceGraphMemTrim(int device) {
  return call([&](Runtime& cuda) { cuda.machine.check_device(device); });
}

KP_EXPORT Status cudaGraphUpload(void* executable, void*) {
  return call([&](Runtime& cuda) { cuda.executables[executable]; });
}

KP_EXPORT Status cudaDeviceGetDefaultMemPool(void** pool, int device) {
  return call([&](Runtime& cuda) {
    cuda.machine.check_device(device);
    static auto& defaults = *new std::map<int, void*>;
    if (!pools().has(defaults[device])) defaults[device] = pools().add(device);
    out(pool) = defaults[device];
  });
}

KP_EXPORT Status cudaDeviceGetMemPool(void** pool, int device) {
  return cudaDeviceGetDefaultMemPool(pool, device);
}

KP_EXPORT Status cudaMemPoolCreate(void** pool, const PoolProperties* properties) {
  return call([&](Runtime& cuda) {
    if (given(properties).location != PoolProperties::kOnADevice) lacks("pools of host memory");
    cuda.machine.check_device(properties->device);
    out(pool) = pools().add(properties->device);
  });
}

KP_EXPORT Status cudaMemPoolDestroy(void* pool) {
  return call([&](Runtime&) { pools().remove(pool); });
}

KP_EXPORT Status cudaMemPoolSetAttribute(void* pool, int, void*) {
  return call([&](Runtime&) { pools()[pool]; });
}

// A pool here keeps nothing back, so every amount and every policy is 0.
KP_EXPORT Status cudaMemPoolGetAttribute(void* pool, int attribute, void* value) {
  constexpr int kFirstAmount = 4;
  return call([&](Runtime&) {
    pools()[pool];
    std::memset(&out(static_cast<char*>(value)), 0, attribute < kFirstAmount ? 4 : 8);
  });
}

KP_EXPORT Status cudaMemPoolTrimTo(void* pool, size_t) {
  return call([&](Runtime&) { pools()[pool]; });
}

KP_EXPORT Status cudaMallocFromPoolAsync(void** pointer, size_t bytes, void* pool, void* stream) {
  const Status status = call([&](Runtime& cuda) {
    if (pools()[pool] != cuda.stream(stream).device) lacks("allocation from another device's pool");
  });
  return status == Status::Success ? cudaMallocAsync(pointer, bytes, stream) : status;
}

KP_PER_THREAD(cudaMemPrefetchAsync, _ptsz);
KP_PER_THREAD(cudaMemPrefetchAsync_v2, _ptsz);
KP_PER_THREAD(cudaStreamAttachMemAsync, _ptsz);
KP_PER_THREAD(cudaStreamSetAttribute, _ptsz);
KP_PER_THREAD(cudaGraphUpload, _ptsz);
KP_PER_THREAD(cudaMallocFromPoolAsync, _ptsz);

KP_DRIVER(cudaDeviceSetLimit, cuCtxSetLimit);
KP_DRIVER(cudaDeviceGetLimit, cuCtxGetLimit);
KP_DRIVER(cudaMemAdvise, cuMemAdvise);
KP_DRIVER(cudaMemAdvise, cuMemAdvise_v2);
KP_DRIVER(cudaCtxResetPersistingL2Cache, cuCtxResetPersistingL2Cache);
KP_DRIVER(cudaDeviceGetDefaultMemPool, cuDeviceGetDefaultMemPool);
KP_DRIVER(cudaDeviceGetMemPool, cuDeviceGetMemPool);
KP_DRIVER(cudaMemPoolCreate, cuMemPoolCreate);
KP_DRIVER(cudaMemPoolDestroy, cuMemPoolDestroy);
KP_DRIVER(cudaMemPoolSetAttribute, cuMemPoolSetAttribute);
KP_DRIVER(cudaMemPoolGetAttribute, cuMemPoolGetAttribute);
KP_DRIVER(cudaMemPoolTrimTo, cuMemPoolTrimTo);
KP_DRIVER_PER_THREAD(cudaMemPrefetchAsync, cuMemPrefetchAsync, _ptsz);
KP_DRIVER_PER_THREAD(cudaMemPrefetchAsync, cuMemPrefetchAsync_v2, _ptsz);
KP_DRIVER_PER_THREAD(cudaStreamAttachMemAsync, cuStreamAttachMemAsync, _ptsz);
KP_DRIVER_PER_THREAD(cudaStreamSetAttribute, cuStreamSetAttribute, _ptsz);
KP_DRIVER_PER_THREAD(cudaGraphUpload, cuGraphUpload, _ptsz);
KP_DRIVER_PER_THREAD(cudaMallocFromPoolAsync, cuMemAllocFromPoolAsync, _ptsz);

}  // namespace kernelproof::sim::abi
