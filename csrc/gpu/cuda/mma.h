// mma.sync m16n8k16, and the loads that feed it.
#pragma once

#include "gpu/pack.h"

namespace kp::gpu {

// Adds a 16 × 16 times 16 × 8 product to two elements each of a lane's two rows. `b` is two words.
template <typename T>
KP_DEVICE void multiply_eight(float* upper, float* lower, const Pack<Half>& a, const uint32_t* b) {
#define KP_MMA(type)                                                         \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])       \
      : "r"(a.word[0]), "r"(a.word[1]), "r"(a.word[2]), "r"(a.word[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (std::is_same_v<T, Half>) {
    KP_MMA("f16");
  } else {
    KP_MMA("bf16");
  }
#undef KP_MMA
}

// Adds a 16 × 16 times 16 × 16 product to four elements each of a lane's two rows.
template <typename T>
KP_DEVICE void multiply_add(float* upper, float* lower, const Pack<Half>& a, const Pack<Half>& b) {
  multiply_eight<T>(upper, lower, a, b.word);
  multiply_eight<T>(upper + 2, lower + 2, a, b.word + 2);
}

template <bool kTransposed>
KP_DEVICE Pack<Half> load_matrices(const Pack<Half>& own_row) {
  Pack<Half> m;
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m.word[0]), "=r"(m.word[1]), "=r"(m.word[2]), "=r"(m.word[3])
                 : "r"(shared_address(&own_row)));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m.word[0]), "=r"(m.word[1]), "=r"(m.word[2]), "=r"(m.word[3])
                 : "r"(shared_address(&own_row)));
  }
  return m;
}

}  // namespace kp::gpu
