#include "gpu/launch.h"

#include <map>
#include <stdexcept>
#include <string>

#if !defined(__HIP__) && !defined(KP_COREX) && CUDART_VERSION >= 12000
#define KP_USES_DRIVER
#include "gpu/cuda/driver.h"
#endif

namespace kp {

Backend backend() { return {gpu::kBackendName, gpu::kArch, gpu::kMemory}; }

namespace gpu {

namespace {

#ifdef KP_USES_DRIVER

// Since CUDA 12, cudaSetDevice makes a context. Going back with it would make one on device 0, for
// a thread that never chose a device. The driver's stack of contexts leaves the thread as it was.
cudaError_t enter_device(int index) {
  // Never released: that could destroy a context whose kernels are still running.
  thread_local std::map<int, void*> contexts;
  void*& context = contexts[index];
  if (!context) {
    int device = 0;
    auto status = call_driver("cuDeviceGet", &device, index);
    if (status == cudaSuccess) status = call_driver("cuDevicePrimaryCtxRetain", &context, device);
    if (status != cudaSuccess) return status;
  }
  return call_driver("cuCtxPushCurrent", context);
}

void return_to_device(int) {
  void* context = nullptr;
  (void)call_driver("cuCtxPopCurrent", &context);
}

#else

KP_RUNTIME(Error_t) enter_device(int index) { return KP_RUNTIME(SetDevice)(index); }
void return_to_device(int index) { (void)KP_RUNTIME(SetDevice)(index); }

#endif

}  // namespace

Launcher::Launcher(const char* op, const Context& context) : op_(op), context_(context) {
  check(KP_RUNTIME(GetDevice)(&callers_device_), "cannot reach the device");
  if (callers_device_ != context.device) {
    check(enter_device(context.device), "cannot select the arrays' device");
  }
}

Launcher::~Launcher() {
  if (callers_device_ != context_.device) return_to_device(callers_device_);
}

template <typename Attribute>
int Launcher::ask(Attribute attribute) const {
  int value = 0;
  check(KP_RUNTIME(DeviceGetAttribute)(&value, attribute, context_.device),
        "cannot ask the device");
  return value;
}

size_t Launcher::shared_bytes() const {
#ifdef __HIP__
  constexpr auto kLimit = hipDeviceAttributeMaxSharedMemoryPerBlock;
#else
  constexpr auto kLimit = cudaDevAttrMaxSharedMemoryPerBlockOptin;
#endif
  return ask(kLimit);
}

#ifdef KP_HOPPER
int Launcher::multiprocessors() const { return ask(cudaDevAttrMultiProcessorCount); }
#endif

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
#if defined(KP_HOPPER) && CUDART_VERSION >= 13000  // older drivers may not capture it in a graph
  if (geometry.may_start_early) {
    cudaLaunchAttribute early{cudaLaunchAttributeProgrammaticStreamSerialization};
    early.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t config{geometry.grid, geometry.block, geometry.shared_bytes,
                                    stream,        &early,         1};
    return check(cudaLaunchKernelExC(&config, kernel, &params), "the launch failed");
  }
#endif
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
