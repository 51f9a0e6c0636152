#pragma once

#include <cstdint>

#include "core/rows.h"

namespace kp {

// fp8 is e4m3fn. It is only stored: with_type() knows the three that ops compute on.
enum class Float : int32_t { fp32, fp16, bf16, fp8 };

constexpr float kMostFp8 = 448;

KP_INLINE constexpr int64_t size_of(Float type) {
  return type == Float::fp32 ? 4 : type == Float::fp8 ? 1 : 2;
}

}  // namespace kp
