// The storage types, and their conversions to and from fp32.
#pragma once

#include "core/dtype.h"
#include "core/math.h"
#include "gpu/platform.h"

namespace kp::gpu {

constexpr float kInfinity = __builtin_huge_valf();

struct Half {
  uint16_t bits;

  static KP_DEVICE uint32_t pair(float low, float high) { return to_half_pair(low, high); }
  static KP_DEVICE float low(uint32_t pair) { return half_to_float(pair); }
  static KP_DEVICE float high(uint32_t pair) { return half_to_float(pair >> 16); }
};

struct BFloat {
  uint16_t bits;

  static KP_DEVICE uint32_t pair(float low, float high) { return to_bfloat_pair(low, high); }
  static KP_DEVICE float low(uint32_t pair) { return __uint_as_float(pair << 16); }
  static KP_DEVICE float high(uint32_t pair) { return __uint_as_float(pair & 0xFFFF0000); }
};

KP_DEVICE float widen(Float type, uint32_t bits) {
  if (type == Float::fp32) return __uint_as_float(bits);
  return type == Float::fp16 ? Half::low(bits) : BFloat::low(bits);
}

// One element of an array whose type is known only at run time.
KP_DEVICE float read_element(Float dtype, const void* array, int64_t index = 0) {
  if (dtype == Float::fp32) return static_cast<const float*>(array)[index];
  return widen(dtype, static_cast<const uint16_t*>(array)[index]);
}

// Calls body(T{}) with the type that `dtype` names.
template <typename Body>
void with_type(Float dtype, const Body& body) {
  if (dtype == Float::fp16) return body(Half{});
  if (dtype == Float::bf16) return body(BFloat{});
  body(float{});
}

}  // namespace kp::gpu
