#include "core/backend.h"

#include <unistd.h>

#include <cstdlib>
#include <stdexcept>
#include <string>

#include "cpu/isa.h"

#include "cpu/features.h"

namespace kp {
namespace cpu {
namespace {

#define KP_NAME(isa, unused) #isa,
constexpr const char* kNames[] = {KP_FOR_EACH_ISA(KP_NAME, )};

// Whether this build holds the set and this host runs it.
bool is_usable(const std::string& isa) {
#ifdef KP_BUILT_neon
  if (isa == "neon") return true;
#endif
#ifdef KP_BUILT_neonbf16
  if (isa == "neonbf16") return has_arm_bf16();
#endif
#ifdef KP_BUILT_avx2
  if (isa == "avx2") return has_avx2();
#endif
#ifdef KP_BUILT_avx2x16
  if (isa == "avx2x16") return has_avx2();
#endif
#ifdef KP_BUILT_amxtwin
  if (isa == "amxtwin") return has_avx2();
#endif
#ifdef KP_BUILT_avx512
  if (isa == "avx512") return has_avx512();
#endif
#ifdef KP_BUILT_avx512bf16
  if (isa == "avx512bf16") return has_avx512_bf16();
#endif
#ifdef KP_BUILT_amx
  if (isa == "amx") return may_use_amx();
#endif
  return isa == "baseline";
}

// The bf16 dot product has been found faster only on AMD's cores.
bool is_default(const std::string& isa) {
#ifdef KP_BUILT_avx512bf16
  if (isa == "avx512bf16") return __builtin_cpu_is("amd");
#endif
  return isa != "amxtwin";
}

int choose_isa() {
  const char* variable = std::getenv("KERNELPROOF_CPU_ISA");
  const std::string forced = variable ? variable : "";
  constexpr int kNewest = std::size(kNames) - 1;
  // Only a wanted set is tried: asking for the tiles binds the process to large signal stacks.
  for (int isa = kNewest; isa >= 0; --isa) {
    const bool is_wanted = forced.empty() ? is_default(kNames[isa]) : forced == kNames[isa];
    if (is_wanted && is_usable(kNames[isa])) return isa;
  }
#ifdef KP_BUILT_amx
  if (forced == "amx" && has_amx()) {
    throw std::runtime_error(
        "KERNELPROOF_CPU_ISA is 'amx', but Linux refuses the tiles. They need Linux 5.16, and room "
        "on every signal stack.");
  }
#endif
  std::string usable;
  for (int isa = kNewest; isa >= 0; --isa) {
    if (is_usable(kNames[isa])) usable += (usable.empty() ? "" : ", ") + std::string(kNames[isa]);
  }
  throw std::runtime_error("KERNELPROOF_CPU_ISA is '" + forced +
                           "', but this build and this CPU offer only: " + usable);
}

}  // namespace

int active_isa() {
  static const int chosen = choose_isa();
  return chosen;
}

// Zen 5's L1 has 12 ways, and Zen 4's has 8. No other maker's cores have been timed.
bool is_like_zen5() {
#if defined(__x86_64__) && defined(_SC_LEVEL1_DCACHE_ASSOC)
  static const bool is_like = __builtin_cpu_is("amd") && sysconf(_SC_LEVEL1_DCACHE_ASSOC) >= 12;
  return is_like;
#else
  return false;
#endif
}

}  // namespace cpu

Backend backend() { return {"cpu", cpu::kNames[cpu::active_isa()], Memory::host}; }

}  // namespace kp
