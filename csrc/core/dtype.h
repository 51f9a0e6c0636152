#pragma once

#include <cstdint>

namespace kp {

enum class Float : int32_t { fp32, fp16, bf16 };

constexpr int64_t size_of(Float type) { return type == Float::fp32 ? 4 : 2; }

}  // namespace kp
