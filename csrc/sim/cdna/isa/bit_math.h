// Integer functions that scalar and vector instructions share.
#pragma once

#include <algorithm>
#include <limits>

#include "sim/cdna/isa/lanewise.h"

namespace kernelproof::sim::cdna {

template <class T>
constexpr int kBits = 8 * sizeof(T);

template <class T>
inline T reversed_bits(T value) {
  T result = 0;
  for (int bit = 0; bit < kBits<T>; ++bit) result = result << 1 | (value >> bit & 1);
  return result;
}

// Each gives -1 if there is no such bit.
template <class T>
inline int32_t lowest_one(T value) {
  return value ? __builtin_ctzll(value) : -1;
}
template <class T>
inline int32_t zeros_above(T value) {
  return value ? __builtin_clzll(value) - (64 - kBits<T>) : -1;
}
template <class T>
inline int32_t sign_bits(T value) {
  return zeros_above(std::make_unsigned_t<T>(value < 0 ? ~value : value));
}

// Extended by its sign if T has one.
template <class T>
inline T bit_field(T value, uint32_t offset, uint32_t width) {
  const uint32_t spare = kBits<T> - std::min<uint32_t>(width, kBits<T>);
  const T shifted = std::make_unsigned_t<T>(value >> offset) << spare % kBits<T>;
  return width ? shifted >> spare % kBits<T> : 0;
}

template <class T>
inline T saturate(int64_t value) {
  return std::clamp<int64_t>(value, std::numeric_limits<T>::min(), std::numeric_limits<T>::max());
}

inline Flagged<u32> add_with_carry(u32 a, u32 b, u32 carry) {
  const u32 sum = a + b, total = sum + (carry & 1);
  return {total, bool((sum < a) | (total < sum))};
}

inline Flagged<u32> subtract_with_borrow(u32 a, u32 b, u32 borrow) {
  return {a - b - (borrow & 1), bool((a < b) | (a - b < (borrow & 1)))};
}

constexpr auto kPlus = [](auto a, auto b) { return a + b; };
constexpr auto kMinus = [](auto a, auto b) { return a - b; };
constexpr auto kMinusReversed = [](auto a, auto b) { return b - a; };
constexpr auto kTimes = [](auto a, auto b) { return a * b; };
constexpr auto kSame = [](auto a) { return a; };
constexpr auto kHighProduct = [](auto a, auto b) { return int64_t{a} * b >> 32; };

}  // namespace kernelproof::sim::cdna
