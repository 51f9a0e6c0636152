// How a kernel moves memory that will not fit in the cache.
#pragma once

#include <type_traits>

#include "cpu/isa.h"
#include "cpu/simd/vector.h"

namespace kp::cpu::KP_ISA {

// An ordinary store first reads the line that it fills. For an output that is too large to be in
// the cache when its reader comes, a streaming store saves that read. One of these per thread.
class Output {
 public:
  explicit Output(int64_t total_bytes) : is_large_(total_bytes >= kLargeBytes) {}
  Output(const Output&) = delete;
  ~Output() {
    if (is_large_) finish_streaming();
  }

  // A short row may fill only part of a line, which is slow to stream.
  bool streams(const void* row, int64_t row_bytes) const {
    return is_large_ && row_bytes >= 512 &&
           (reinterpret_cast<uintptr_t>(row) | static_cast<uintptr_t>(row_bytes)) % 16 == 0;
  }

  // Calls write(stream) with that answer as a type, which takes the test out of a tight loop.
  template <typename Write>
  KP_INLINE void for_row(const void* row, int64_t row_bytes, const Write& write) const {
    streams(row, row_bytes) ? write(std::true_type{}) : write(std::false_type{});
  }

  KP_INLINE void copy(char* to, const char* from, int64_t bytes) const;

 private:
  static constexpr int64_t kLargeBytes = 16 << 20;
  const bool is_large_;
};

constexpr int64_t kPageBytes = 4096;  // the smallest

// Where a prefetch puts its line. L2 suits a kernel whose L1 is full of a table or of weights.
enum Cache { kL1 = 3, kL2 = 2 };

// Calls work(is_like_zen5()), with the answer as a type. Every such core has AVX-512. The tests'
// avx2x16 always takes that way, so that any host tries it.
template <typename Work>
KP_INLINE void with_tuning(const Work& work) {
#ifdef __AVX512F__
  is_like_zen5() ? work(std::true_type{}) : work(std::false_type{});
#else
  work(std::bool_constant<kLanes == 16>{});
#endif
}

// Calls work(cache), with the cache for many rows at once as a type. Rows a multiple of 4 KiB apart
// share a set of L1, and only Zen 5's has the ways to hold them.
template <typename Work>
KP_INLINE void with_cache_for_rows(const Work& work) {
  with_tuning([&](auto is_zen5) KP_INLINE_LAMBDA {
    work(std::integral_constant<Cache, decltype(is_zen5)::value ? kL1 : kL2>{});
  });
}

// Hardware prefetchers stop at each page, and rest while a kernel computes. Any address is safe.
template <Cache kCache = kL1>
KP_INLINE void prefetch(const void* address, int64_t bytes_ahead = 0) {
  const uintptr_t ahead = reinterpret_cast<uintptr_t>(address) + bytes_ahead;
  __builtin_prefetch(reinterpret_cast<const void*>(ahead), /*write=*/0, kCache);
  asm volatile("");  // or GCC deletes a call to a function that only prefetches
}

KP_INLINE void Output::copy(char* to, const char* from, int64_t bytes) const {
  int64_t done = 0;
  if (streams(to, bytes)) {
    for (; done + int64_t{sizeof(Words)} <= bytes; done += sizeof(Words)) {
      prefetch(from + done, 1024);
      stream_vector(to + done, load_vector<Words>(from + done));
    }
  }
  if (done < bytes) std::memcpy(to + done, from + done, bytes - done);
}

// The row to prefetch while working on one: the next, or one further on where rows are short.
class RowAhead {
 public:
  RowAhead(int64_t row_bytes, int64_t end)
      : rows_(1 + kLeastBytes / (row_bytes + 1)), last_(end - 1) {}
  int64_t operator()(int64_t row) const { return row + rows_ < last_ ? row + rows_ : last_; }

 private:
  static constexpr int64_t kLeastBytes = 4096;
  const int64_t rows_, last_;
};

}  // namespace kp::cpu::KP_ISA
