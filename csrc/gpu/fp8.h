// Conversions to and from FP8 (e4m3). From sm_89 on, each is one instruction.
#pragma once

#include "gpu/elements.h"

namespace kp::gpu {

#if __CUDA_ARCH__ >= 890 && !defined(KP_COREX)

constexpr float kFp8Shrinks = 1;

KP_DEVICE uint32_t small_halves_of_fp8(uint32_t bytes) {
  uint32_t pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(static_cast<uint16_t>(bytes)));
  return pair;
}

KP_DEVICE uint32_t to_fp8_pair(float low, float high) {
  uint16_t pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
}

#else

constexpr float kFp8Shrinks = 256;

// The low two FP8 of `bytes`, as a pair of fp16 that are kFp8Shrinks times smaller. Only a NaN's
// bits carry into the exponent's top.
KP_DEVICE uint32_t small_halves_of_fp8(uint32_t bytes) {
  const uint32_t spread = (bytes & 0xFF) | (bytes & 0xFF00) << 8, size = (spread & 0x7F007F) << 7;
  return size | (spread & 0x800080) << 8 | ((size + 0x800080) & 0x40004000);
}

// Clamped to ±448. Beside 2^20 times x's binade, a float's last place is that of x in FP8.
KP_DEVICE uint32_t to_fp8_pair(float low, float high) {
  const auto nearest = [](float x) {
    const float size = fminf(fabsf(x), kMostFp8);
    const uint32_t binade = __float_as_uint(fmaxf(size, 0x1p-6f)) & 0x7F800000;
    const uint32_t steps = __float_as_uint(size + __uint_as_float(binade + (20 << 23))) & 0x1F;
    const uint32_t sign = __float_as_uint(x) >> 24 & 0x80;
    return (x == x ? steps + (binade >> 20) - (121 << 3) : 0x7F) | sign;
  };
  return nearest(low) | nearest(high) << 8;
}

#endif

KP_DEVICE uint32_t to_fp8(const float* four) {
  return to_fp8_pair(four[0], four[1]) | to_fp8_pair(four[2], four[3]) << 16;
}

}  // namespace kp::gpu
