// MFMA 16x16x16, or 16x16x32 on gfx950. Lane l has row l % 16 of A and that column of B, for the
// quarter l / 16 of their inner index. Of the sum it has column l % 16, from row 4 (l / 16) on.
#pragma once

#include <string_view>
#include <type_traits>

#include "gpu/elements.h"

namespace kp::gpu {

constexpr bool kIsGfx950 = std::string_view(kArch) == "gfx950";

// sum += a · b, where a lane has the kWords pairs of each that one instruction takes.
constexpr int kMfmaWords = kIsGfx950 ? 4 : 2;

template <typename T>
KP_DEVICE Vector<float, 4> multiply_add(Vector<float, 4> sum, [[maybe_unused]] const uint32_t* a,
                                        [[maybe_unused]] const uint32_t* b) {
#if defined(__gfx950__)
  using Operand = Vector<std::conditional_t<std::is_same_v<T, Half>, _Float16, __bf16>, 8>;
  const auto x = __builtin_bit_cast(Operand, (Vector<uint32_t, 4>{a[0], a[1], a[2], a[3]}));
  const auto y = __builtin_bit_cast(Operand, (Vector<uint32_t, 4>{b[0], b[1], b[2], b[3]}));
  if constexpr (std::is_same_v<T, Half>) {
    sum = __builtin_amdgcn_mfma_f32_16x16x32_f16(x, y, sum, 0, 0, 0);
  } else {
    sum = __builtin_amdgcn_mfma_f32_16x16x32_bf16(x, y, sum, 0, 0, 0);
  }
#elif defined(__HIP_DEVICE_COMPILE__)
  using Operand = Vector<std::conditional_t<std::is_same_v<T, Half>, _Float16, short>, 4>;
  const auto x = __builtin_bit_cast(Operand, (Vector<uint32_t, 2>{a[0], a[1]}));
  const auto y = __builtin_bit_cast(Operand, (Vector<uint32_t, 2>{b[0], b[1]}));
  if constexpr (std::is_same_v<T, Half>) {
    sum = __builtin_amdgcn_mfma_f32_16x16x16f16(x, y, sum, 0, 0, 0);
  } else {
    sum = __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(x, y, sum, 0, 0, 0);
  }
#endif
  return sum;
}

// The low or the high halves of two words, as one pair.
KP_DEVICE uint32_t pair_of_halves(uint32_t first, uint32_t second, bool high) {
  return __builtin_amdgcn_perm(second, first, high ? 0x07060302 : 0x05040100);
}

}  // namespace kp::gpu
