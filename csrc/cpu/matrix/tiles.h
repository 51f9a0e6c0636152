// AMX's tile instructions. A tile is 16 rows of 64 bytes: 16 floats, or 16 pairs of bf16.
// With KP_TILE_TWIN, plain C++ stands in for them, so that any host runs the code that uses them.
#pragma once

#include "cpu/simd/vector.h"

#if defined(KP_TILE_TWIN) || defined(__AMX_BF16__)
#define KP_TILES

namespace kp::cpu::KP_ISA::tiles {

constexpr int kCount = 8, kRows = 16, kRowBytes = 64;

struct alignas(64) Configuration {
  uint8_t palette, start_row, reserved[14];
  uint16_t row_bytes[16];
  uint8_t rows[16];
};

}  // namespace kp::cpu::KP_ISA::tiles

#ifdef KP_TILE_TWIN
#include "cpu/matrix/tiles_twin.h"
#else
namespace kp::cpu::KP_ISA::tiles {

// Not GCC's intrinsics, which do not declare the memory that they read.
KP_INLINE void configure(const Configuration& from) { asm volatile("ldtilecfg %0" ::"m"(from)); }
KP_INLINE void save(Configuration& to) { asm volatile("sttilecfg %0" : "=m"(to)); }

template <int kTile>
KP_INLINE void clear() {
  asm volatile("tilezero %%tmm%c0" ::"i"(kTile));
}
template <int kTile>
KP_INLINE void load(const void* from, int64_t step) {
  asm volatile("tileloadd (%0,%1,1), %%tmm%c2" ::"r"(from), "r"(step), "i"(kTile) : "memory");
}
template <int kTile>
KP_INLINE void store(void* to, int64_t step) {
  asm volatile("tilestored %%tmm%c2, (%0,%1,1)" ::"r"(to), "r"(step), "i"(kTile) : "memory");
}
// sums[m][n] += Σ_k a[m][k] · b[k][n], where each product is that of two pairs.
template <int kSums, int kA, int kB>
KP_INLINE void multiply_add() {
  asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(kSums), "i"(kA), "i"(kB));
}

}  // namespace kp::cpu::KP_ISA::tiles
#endif

namespace kp::cpu::KP_ISA::tiles {

// This thread's tiles, while it lives. The thread may be torch's too, which remembers how it left
// them, so their configuration is put back. If they were unused, that releases them.
class Lease {
 public:
  Lease() {
    Configuration ours{};
    ours.palette = 1;
    for (int tile = 0; tile < kCount; ++tile) {
      ours.row_bytes[tile] = kRowBytes, ours.rows[tile] = kRows;
    }
    save(theirs_);
    configure(ours);
  }
  Lease(const Lease&) = delete;
  ~Lease() { configure(theirs_); }

 private:
  Configuration theirs_;
};

}  // namespace kp::cpu::KP_ISA::tiles
#endif
