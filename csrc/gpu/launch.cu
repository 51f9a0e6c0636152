#include "gpu/launch.h"

#include <stdexcept>
#include <string>

namespace kp {

Backend backend() { return {gpu::kBackendName, gpu::kArch, gpu::kMemory}; }

namespace gpu {

Launcher::Launcher(const char* op, const Context& context) : op_(op), context_(context) {
  check(KP_RUNTIME(GetDevice)(&callers_device_), "cannot reach the device");
  if (callers_device_ != context.device) {
    check(KP_RUNTIME(SetDevice)(context.device), "cannot select the arrays' device");
  }
}

Launcher::~Launcher() {
  if (callers_device_ != context_.device) (void)KP_RUNTIME(SetDevice)(callers_device_);
}

size_t Launcher::shared_bytes() const {
#ifdef __HIP__
  constexpr auto kLimit = hipDeviceAttributeMaxSharedMemoryPerBlock;
#else
  constexpr auto kLimit = cudaDevAttrMaxSharedMemoryPerBlockOptin;
#endif
  int bytes = 0;
  check(KP_RUNTIME(DeviceGetAttribute)(&bytes, kLimit, context_.device), "cannot ask the device");
  return bytes;
}

void Launcher::start(const void* kernel, const Geometry& geometry, void* params) const {
#ifndef __HIP__
  constexpr size_t kSharedBytesWithoutAsking = 48 << 10;
  if (geometry.shared_bytes > kSharedBytesWithoutAsking) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               static_cast<int>(geometry.shared_bytes)),
          "cannot have the shared memory that it needs");
  }
#endif
  const auto stream = static_cast<KP_RUNTIME(Stream_t)>(context_.stream);
  check(KP_RUNTIME(LaunchKernel)(kernel, geometry.grid, geometry.block, &params,
                                 geometry.shared_bytes, stream),
        "the launch failed");
}

void Launcher::check(KP_RUNTIME(Error_t) status, const char* step) const {
  if (status == KP_RUNTIME(Success)) return;
  (void)KP_RUNTIME(GetLastError)();  // or the caller's next op would be blamed for it
  throw std::runtime_error(std::string(op_) + ": " + step + ": " +
                           KP_RUNTIME(GetErrorString)(status) + " (built for " + backend().variant +
                           ", device " + std::to_string(context_.device) + ")");
}

}  // namespace gpu
}  // namespace kp
