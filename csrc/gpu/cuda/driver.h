// The runtime hands out the driver's calls, so a module loads where there is no driver. The two
// number their errors alike. It takes CUDA 12.
#pragma once

#include <cuda_runtime.h>

namespace kp::gpu {

template <typename... Arguments>
cudaError_t call_driver(const char* name, Arguments... arguments) {
  void* function = nullptr;
#if CUDART_VERSION >= 13000
  const auto status = cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault);
#else
  const auto status = cudaGetDriverEntryPoint(name, &function, cudaEnableDefault);
#endif
  if (status != cudaSuccess) return status;
  if (!function) return cudaErrorSymbolNotFound;
  return reinterpret_cast<cudaError_t (*)(Arguments...)>(function)(arguments...);
}

}  // namespace kp::gpu
