// Sixteen bytes of a row: what a thread moves at a time.
//
// Aligned rows of whole packs move in one access a pack. Other rows move element by element into
// the same packs, so the arithmetic, and with it every bit of a result, is the same at any address.
#pragma once

#include <type_traits>

#include "gpu/elements.h"

namespace kp::gpu {

constexpr int kPackBytes = 16;

template <typename T>
struct alignas(kPackBytes) Pack {
  static constexpr int kSize = kPackBytes / sizeof(T);
  static constexpr int kPerWord = kSize / 4;
  using Bits = std::conditional_t<sizeof(T) == 1, uint8_t,
                                  std::conditional_t<sizeof(T) == 2, uint16_t, uint32_t>>;

  uint32_t word[4];

  // The row has `left` elements from here on, at least one. What it lacks reads as 0.
  template <bool kAligned>
  static KP_DEVICE Pack load(const T* from, int64_t left = kSize, int64_t stride = 1) {
    if constexpr (kAligned) {
      const uint4 words = *reinterpret_cast<const uint4*>(from);
      return {{words.x, words.y, words.z, words.w}};
    } else {
      const int count = left < kSize ? left : kSize;
      Pack pack{};
#pragma unroll
      for (int i = 0; i < kSize; ++i) {
        const uint32_t bits = i < count ? reinterpret_cast<const Bits*>(from)[i * stride] : 0;
        pack.word[i / kPerWord] |= bits << shift(i);
      }
      return pack;
    }
  }

  template <bool kAligned>
  KP_DEVICE void store(T* to, int64_t left = kSize) const {
    if constexpr (kAligned) {
      *reinterpret_cast<uint4*>(to) = make_uint4(word[0], word[1], word[2], word[3]);
    } else {
      const int count = left < kSize ? left : kSize;
#pragma unroll
      for (int i = 0; i < kSize; ++i) {
        if (i < count) reinterpret_cast<Bits*>(to)[i] = word[i / kPerWord] >> shift(i);
      }
    }
  }

  KP_DEVICE float operator[](int i) const {
    if constexpr (std::is_same_v<T, float>) {
      return __uint_as_float(word[i]);
    } else {
      return i % 2 ? T::high(word[i / 2]) : T::low(word[i / 2]);
    }
  }

  // Of element(0), element(1) and so on, each rounded to nearest.
  template <typename Element>
  static KP_DEVICE Pack rounded(const Element& element) {
    Pack pack;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if constexpr (std::is_same_v<T, float>) {
        pack.word[i] = __float_as_uint(element(i));
      } else {
        pack.word[i] = T::pair(element(2 * i), element(2 * i + 1));
      }
    }
    return pack;
  }

 private:
  static KP_DEVICE int shift(int i) { return i % kPerWord * 8 * sizeof(T); }
};

}  // namespace kp::gpu
