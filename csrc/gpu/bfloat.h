// For chips that cannot round to bfloat16 themselves.
#pragma once

namespace kp::gpu {

KP_DEVICE uint32_t round_to_bfloat_pair(float low, float high) {
  const auto nearest = [](float x) {
    const uint32_t bits = __float_as_uint(x);
    return x == x ? bits + 0x7FFF + (bits >> 16 & 1) : 0x7FFF0000;
  };
  return nearest(low) >> 16 | (nearest(high) & 0xFFFF0000);
}

}  // namespace kp::gpu
