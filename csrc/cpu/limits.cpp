// What the benchmark holds the kernels against: plain loops that only copy, only read or only
// multiply, on the kernels' own threads. memcpy would not do, as it switches to streaming stores.
#include <atomic>
#include <cstdint>

#include <omp.h>

#include "cpu/peaks.h"
#include "cpu/threads.h"

#ifdef __x86_64__
#define KP_EACH_WIDTH __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define KP_EACH_WIDTH
#endif
#define KP_EXPORT extern "C" __attribute__((visibility("default")))

namespace {

// The zero is not known to the compiler, which would otherwise call memcpy.
KP_EACH_WIDTH void copy_words(uint64_t* __restrict to, const uint64_t* from, int64_t count,
                              uint64_t zero) {
  for (int64_t i = 0; i < count; ++i) to[i] = from[i] | zero;
}

KP_EACH_WIDTH uint64_t fold_words(const uint64_t* from, int64_t count) {
  uint64_t folded = 0;
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; ++i) folded ^= from[i];
  return folded;
}

}  // namespace

KP_EXPORT void kp_copy(uint64_t* to, const uint64_t* from, int64_t words) {
  const volatile uint64_t zero = 0;
  kp::cpu::parallel_ranges(words, 16, [&](int64_t begin, int64_t end) {
    copy_words(to + begin, from + begin, end - begin, zero);
  });
}

KP_EXPORT uint64_t kp_read(const uint64_t* from, int64_t words) {
  std::atomic<uint64_t> folded = 0;
  kp::cpu::parallel_ranges(words, 8, [&](int64_t begin, int64_t end) {
    folded ^= fold_words(from + begin, end - begin);
  });
  return folded;
}

// The name of the n-th way in which this host multiplies, which starts with its dtype, or null.
KP_EXPORT const char* kp_peak_name(int n) {
  const auto& peaks = kp::cpu::peaks();
  return n < static_cast<int>(peaks.size()) ? peaks[n].name : nullptr;
}

// Runs it on each thread, and returns the floating-point operations of all.
KP_EXPORT int64_t kp_peak(int n, int64_t turns) {
  const kp::cpu::Peak& peak = kp::cpu::peaks()[n];
  int64_t threads = 0;  // OpenMP may give fewer than were asked for
#pragma omp parallel reduction(+ : threads)
  peak.run(turns), ++threads;
  return peak.operations * turns * threads;
}

// Each thread issues `count` instructions that wait for nothing, and so run at the core's own pace.
KP_EXPORT void kp_idle(int64_t count) {
#pragma omp parallel
  for (int64_t i = 0; i < count; i += 64) asm volatile(".rept 64\n nop\n .endr");
}

KP_EXPORT int kp_threads() { return omp_get_max_threads(); }

KP_EXPORT void kp_set_threads(int threads) { omp_set_num_threads(threads); }
