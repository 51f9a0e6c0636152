#pragma once

#include "core/any_row.h"
#include "core/backend.h"

namespace kp {

// out = q8(input · (1 / scale)), with a scale for each `width` elements of a row.
struct QuantiseParams {
  enum class Scale : int32_t { given, of_tensor, of_group };

  const char* op;
  Scale kind;
  int64_t rows, groups, width;
  AnyRows out, input;
  Rows scales;           // fp32, a row's first
  int64_t scale_stride;  // in bytes, from one group's to the next

  // The scale is max(clamp(amax, least_size, *most_size) / 448, least_scale).
  float least_size, least_scale;
  const float* most_size;  // may be null
  bool is_power_of_two;    // it is then rounded up to one

  KP_INLINE float& scale_of(int64_t row, int64_t group) const {
    return *reinterpret_cast<float*>(scales.at<char>(row) + group * scale_stride);
  }

  // Sizes are compared by their bits, so NaN is the greatest.
  KP_INLINE float scale_for(int32_t amax_bits) const {
    float scale;
    __builtin_memcpy(&scale, &amax_bits, 4);
    if (most_size && scale > *most_size) scale = *most_size;
    scale = (scale < least_size ? least_size : scale) / kMostFp8;
    scale = scale < least_scale ? least_scale : scale;
    if (!is_power_of_two || scale != scale) return scale;
    uint32_t bits;
    __builtin_memcpy(&bits, &scale, 4);
    bits = (bits + 0x7fffff) & 0x7f800000;
    __builtin_memcpy(&scale, &bits, 4);
    return scale;
  }
};
KP_KERNEL void quantise(const QuantiseParams&, const Context&);
KP_KERNEL int64_t quantise_scratch_bytes(const QuantiseParams&);

}  // namespace kp
