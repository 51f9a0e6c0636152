// Which of the host's instructions the simulator may use.
#pragma once

#include <cstdlib>

namespace kernelproof::sim {

#if defined(__x86_64__)
inline bool use_avx2() {
  static const bool usable = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                             __builtin_cpu_supports("bmi2") && __builtin_cpu_supports("f16c") &&
                             !std::getenv("KERNELPROOF_SIM_NO_AVX2");
  return usable;
}

inline bool use_avx512() {
  static const bool usable =
      use_avx2() && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl") && !std::getenv("KERNELPROOF_SIM_NO_AVX512");
  return usable;
}
#endif

}  // namespace kernelproof::sim
