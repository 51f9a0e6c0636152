#pragma once

#include <cstdint>

#include "core/rows.h"

namespace kp {

KP_INLINE constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
KP_INLINE constexpr int64_t round_up(int64_t a, int64_t step) { return ceil_div(a, step) * step; }

// Hands out aligned pieces of a call's scratch. With no memory, it only measures.
class Arena {
 public:
  explicit Arena(void* memory = nullptr) : memory_(static_cast<char*>(memory)) {}

  template <typename T = float>
  T* take(int64_t count) {
    T* piece = memory_ ? reinterpret_cast<T*>(memory_ + used_) : nullptr;
    used_ += round_up(count * sizeof(T), 64);
    return piece;
  }
  int64_t used() const { return used_; }

 private:
  char* memory_;
  int64_t used_ = 0;
};

}  // namespace kp
