// Loads and stores of an AnyRow, eight elements at a time. Each tests its own alignment.
#pragma once

#include "core/any_row.h"
#include "gpu/pack.h"

namespace kp::gpu {

struct Eight {
  float x[8];

  KP_DEVICE float operator[](int i) const { return x[i]; }

  template <typename Element>
  static KP_DEVICE Eight of(const Element& element) {
    Eight eight;
#pragma unroll
    for (int i = 0; i < 8; ++i) eight.x[i] = element(i);
    return eight;
  }
};

// The low two FP8 of `bytes`, as a pair of fp16 that are 256 times smaller. Only a NaN's bits carry
// into the exponent's top.
KP_DEVICE uint32_t small_halves_of_fp8(uint32_t bytes) {
  const uint32_t spread = (bytes & 0xFF) | (bytes & 0xFF00) << 8, size = (spread & 0x7F007F) << 7;
  return size | (spread & 0x800080) << 8 | ((size + 0x800080) & 0x40004000);
}

// Clamped to ±448. Beside 2^20 times x's binade, a float's last place is that of x in FP8.
KP_DEVICE uint32_t to_fp8(float x) {
  const float size = fminf(fabsf(x), kMostFp8);
  const uint32_t binade = __float_as_uint(fmaxf(size, 0x1p-6f)) & 0x7F800000;
  const uint32_t steps = __float_as_uint(size + __uint_as_float(binade + (20 << 23))) & 0x1F;
  return (x == x ? steps + (binade >> 20) - (121 << 3) : 0x7F) | (__float_as_uint(x) >> 24 & 0x80);
}

// kWords words, of which only `bytes` exist. Its elements have kElementBytes.
template <int kWords, int kElementBytes>
KP_DEVICE Pack<float> load_words(const char* from, int64_t bytes) {
  using Bits = typename Pack<char[kElementBytes]>::Bits;
  if (bytes >= 4 * kWords && reinterpret_cast<uintptr_t>(from) % (4 * kWords) == 0) {
    if constexpr (kWords == 4) return Pack<float>::load<true>(reinterpret_cast<const float*>(from));
    const uint2 words = *reinterpret_cast<const uint2*>(from);
    return {{words.x, words.y}};
  }
  const int count = bytes < 0 ? 0 : bytes < 4 * kWords ? bytes : 4 * kWords;
  Pack<float> pack{};
#pragma unroll
  for (int at = 0; at < 4 * kWords; at += kElementBytes) {
    const uint32_t bits = at < count ? *reinterpret_cast<const Bits*>(from + at) : 0;
    pack.word[at / 4] |= bits << at % 4 * 8;
  }
  return pack;
}

template <int kWords, int kElementBytes>
KP_DEVICE void store_words(char* to, const uint32_t* words, int64_t bytes) {
  using Bits = typename Pack<char[kElementBytes]>::Bits;
  if (bytes >= 4 * kWords && reinterpret_cast<uintptr_t>(to) % (4 * kWords) == 0) {
    if constexpr (kWords == 4) {
      *reinterpret_cast<uint4*>(to) = make_uint4(words[0], words[1], words[2], words[3]);
    } else {
      *reinterpret_cast<uint2*>(to) = make_uint2(words[0], words[1]);
    }
    return;
  }
  const int count = bytes < 0 ? 0 : bytes < 4 * kWords ? bytes : 4 * kWords;
#pragma unroll
  for (int at = 0; at < 4 * kWords; at += kElementBytes) {
    if (at < count) *reinterpret_cast<Bits*>(to + at) = words[at / 4] >> at % 4 * 8;
  }
}

KP_DEVICE Eight load_fp8(const char* from, int64_t left = 8) {
  const Pack<float> bytes = load_words<2, 1>(from, left);
  return Eight::of([&](int i) {
    const uint32_t pair = small_halves_of_fp8(bytes.word[i / 4] >> (i & 2) * 8);
    return (i % 2 ? Half::high(pair) : Half::low(pair)) * 256;
  });
}

// The row has `left` elements from here on. What it lacks reads as 0. It is not of FP8.
KP_DEVICE Eight load(AnyRow from, int64_t left) {
  if (from.type == Float::fp32) {
    const Pack<float> halves[] = {load_words<4, 4>(from.data, 4 * left),
                                  load_words<4, 4>(from.data + 16, 4 * left - 16)};
    return Eight::of([&](int i) { return halves[i / 4][i % 4]; });
  }
  const Pack<float> pairs = load_words<4, 2>(from.data, 2 * left);
  const auto as = [&](auto type) {
    return Eight::of([&](int i) { return (i % 2 ? type.high : type.low)(pairs.word[i / 2]); });
  };
  return from.type == Float::fp16 ? as(Half{}) : as(BFloat{});
}

KP_DEVICE void store(AnyRow to, const Eight& x, int64_t left) {
  uint32_t words[8] = {};
  if (to.type == Float::fp32) {
#pragma unroll
    for (int i = 0; i < 8; ++i) words[i] = __float_as_uint(x[i]);
    store_words<4, 4>(to.data, words, 4 * left);
    store_words<4, 4>(to.data + 16, words + 4, 4 * left - 16);
  } else if (to.type == Float::fp8) {
#pragma unroll
    for (int i = 0; i < 8; ++i) words[i / 4] |= to_fp8(x[i]) << i % 4 * 8;
    store_words<2, 1>(to.data, words, left);
  } else {
#pragma unroll
    for (int i = 0; i < 8; i += 2) {
      words[i / 2] =
          to.type == Float::fp16 ? Half::pair(x[i], x[i + 1]) : BFloat::pair(x[i], x[i + 1]);
    }
    store_words<4, 2>(to.data, words, 2 * left);
  }
}

// Not to FP8.
KP_DEVICE void store(AnyRow to, const float (&x)[4], int64_t left) {
  if (to.type == Float::fp32) {
    return store_words<4, 4>(to.data, Pack<float>::rounded([&](int i) { return x[i]; }).word,
                             4 * left);
  }
  const auto pair = [&](int i) {
    return to.type == Float::fp16 ? Half::pair(x[i], x[i + 1]) : BFloat::pair(x[i], x[i + 1]);
  };
  const uint32_t words[] = {pair(0), pair(2)};
  store_words<2, 2>(to.data, words, 2 * left);
}

KP_DEVICE float read_element(AnyRow from) { return read_element(from.type, from.data); }

// As a type that ops compute on.
KP_DEVICE uint32_t bits_in(Float type, float x) {
  if (type == Float::fp32) return __float_as_uint(x);
  return type == Float::fp16 ? Half::pair(x, 0) : BFloat::pair(x, 0);
}

KP_DEVICE float round_to(Float type, float x) {
  const uint32_t bits = bits_in(type, x);
  return type == Float::fp32 ? x : type == Float::fp16 ? Half::low(bits) : BFloat::low(bits);
}

KP_DEVICE void write_element(AnyRow to, float x) {
  if (to.type == Float::fp32) {
    *reinterpret_cast<float*>(to.data) = x;
  } else {
    *reinterpret_cast<uint16_t*>(to.data) = bits_in(to.type, x);
  }
}

}  // namespace kp::gpu
