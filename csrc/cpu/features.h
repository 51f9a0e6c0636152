// What this host can run.
#pragma once

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

namespace kp::cpu {

#if defined(__x86_64__)
struct Cpuid {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  Cpuid(unsigned leaf, unsigned part) { __get_cpuid_count(leaf, part, &eax, &ebx, &ecx, &edx); }
};

inline bool has_avx2() {
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
         (Cpuid(1, 0).ecx & bit_F16C);
}

inline bool has_avx512() {
  return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}

inline bool has_avx512_bf16() { return has_avx512() && Cpuid(7, 1).eax >> 5 & 1; }
inline bool has_avx512_fp16() { return has_avx512() && Cpuid(7, 0).edx >> 23 & 1; }

inline bool has_amx() {
  constexpr unsigned kBf16AndTiles = 1 << 22 | 1 << 24;
  return has_avx512() && (Cpuid(7, 0).edx & kBf16AndTiles) == kBf16AndTiles;
}

// Linux ends a process that uses the tiles without asking. Its answer holds for every thread, and
// after a fork. It refuses if it is older than 5.16, or if a signal stack is too small for them.
inline bool may_use_amx() {
  constexpr long kRequestPermission = 0x1023, kTileData = 18;
  return has_amx() && syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}
inline bool may_use_amx_fp16() { return may_use_amx() && Cpuid(7, 1).eax >> 21 & 1; }
#elif defined(__aarch64__)
inline bool has_arm_fp16() { return getauxval(AT_HWCAP) >> 10 & 1; }
inline bool has_arm_bf16() { return getauxval(AT_HWCAP2) >> 14 & 1; }
#endif

}  // namespace kp::cpu
