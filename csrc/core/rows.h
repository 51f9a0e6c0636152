// Views of strided memory, small enough to pass to a GPU kernel by value.
#pragma once

#include <cstdint>

#if defined(__CUDACC__) || defined(__HIP__)
#define KP_INLINE __attribute__((host, device, always_inline)) inline
#else
#define KP_INLINE __attribute__((always_inline)) inline
#endif

namespace kp {

// An array's leading axes, numbered as one. Axes that step evenly are merged, so most views have
// one axis and finding a row is one multiplication.
struct Rows {
  static constexpr int kMaxAxes = 8;

  char* data;
  int32_t axes;              // at least 1
  int64_t size[kMaxAxes];    // innermost first
  int64_t stride[kMaxAxes];  // in bytes; may be 0 or negative

  template <typename T>
  KP_INLINE T* at(int64_t row) const {
    char* address = data;
    int axis = 0;
#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
#pragma unroll 1
#endif
    for (; axis + 1 < axes; ++axis) {
      address += row % size[axis] * stride[axis];
      row /= size[axis];
    }
    return reinterpret_cast<T*>(address + row * stride[axis]);
  }
};

// An int32 or int64 array of any shape, read in row-major order.
struct Indices {
  Rows elements;
  bool is_64_bit;

  KP_INLINE explicit operator bool() const { return elements.data; }
  KP_INLINE int64_t operator[](int64_t i) const {
    return is_64_bit ? *elements.at<const int64_t>(i) : *elements.at<const int32_t>(i);
  }
};

// [tokens..., heads, head size], with the last axis contiguous.
struct Heads {
  Rows tokens;
  int64_t count;
  int64_t stride;  // in bytes
};

}  // namespace kp
