// Which of the host's instructions the simulator may use.
#pragma once

#include <cstdlib>

namespace kernelproof::sim {

#if defined(__x86_64__)
inline bool use_avx2() {
  static const bool usable = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                             __builtin_cpu_supports("bmi2") &&
                             !std::getenv("KERNELPROOF_SIM_NO_AVX2");
  return usable;
}
#endif

}  // namespace kernelproof::sim
