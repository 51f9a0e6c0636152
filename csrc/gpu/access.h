// The two ways in which a kernel over AnyRows can be compiled: for any call, and for the usual one,
// whose rows are of one 16-bit type and move in whole packs. Both give the same bits.
#pragma once

#include "gpu/alignment.h"
#include "gpu/any_row.h"

namespace kp::gpu {

// In both, the row has `left` elements from `column` on, and perhaps none.
struct AnyAccess {
  static constexpr bool kIsPacked = false;
  using Raw = RawEight;

  static KP_DEVICE Raw fetch(AnyRow row, int64_t column, int64_t left) {
    return gpu::fetch(row + column, left);
  }
  static KP_DEVICE Eight widen(Float type, const Raw& raw) { return gpu::widen(type, raw); }
  static KP_DEVICE float round_to(Float type, float x) { return gpu::round_to(type, x); }
  static KP_DEVICE void store(AnyRow row, int64_t column, const Eight& x, int64_t left) {
    gpu::store(row + column, x, left);
  }
};

template <typename T>
struct PackedAccess {
  static constexpr bool kIsPacked = true;
  using Raw = Pack<T>;

  static KP_DEVICE Raw fetch(AnyRow row, int64_t column, int64_t left) {
    return left > 0 ? Raw::template load<true>(reinterpret_cast<T*>(row.data) + column) : Raw{};
  }
  static KP_DEVICE Eight widen(Float, const Raw& raw) {
    return Eight::of([&](int i) { return raw[i]; });
  }
  static KP_DEVICE float round_to(Float, float x) { return T::high(T::pair(0, x)); }

  // It may also be a row of FP8.
  static KP_DEVICE void store(AnyRow row, int64_t column, const Eight& x, int64_t left) {
    if (left <= 0) return;
    if (row.type == Float::fp8) {
      const uint32_t words[] = {to_fp8(x.x), to_fp8(x.x + 4)};
      store_whole<2>(row.data + column, words);
    } else {
      store_whole<4>(row.data + 2 * column, Raw::rounded([&](int i) { return x[i]; }).word);
    }
  }
};

template <typename A>
KP_DEVICE Eight load(AnyRow row, int64_t column, int64_t left) {
  return A::widen(row.type, A::fetch(row, column, left));
}

inline int64_t address_bits(const AnyRow& row) { return address_bits(row.data); }
inline int64_t address_bits(const AnyRows& rows) { return address_bits(rows.rows); }
inline int64_t address_bits(const AnyHeads& heads) { return address_bits(heads.heads); }

// Whether PackedAccess can move them, `width` elements at a time. Those left out do not count.
template <typename... Views>
bool are_packed(Float type, int64_t width, const Views&... views) {
  const auto fits = [type](const auto& view) {
    const int64_t bits = address_bits(view);
    return !bits || (bits % kPackBytes == 0 && (view.type == type || view.type == Float::fp8));
  };
  return size_of(type) == 2 && width % 8 == 0 && (fits(views) && ...);
}

// Calls body(A{}).
template <typename Body>
void with_access(Float type, bool is_packed, const Body& body) {
  if (!is_packed) return body(AnyAccess{});
  type == Float::fp16 ? body(PackedAccess<Half>{}) : body(PackedAccess<BFloat>{});
}

}  // namespace kp::gpu
