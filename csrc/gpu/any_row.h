// Loads and stores of an AnyRow, eight elements at a time. Each tests its own alignment.
//
// A thread stalls where it first uses what it loaded. To have several loads under way, `fetch` them
// all, and `widen` them later.
#pragma once

#include "core/any_row.h"
#include "gpu/fp8.h"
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

// In one access. Left to itself, nvcc may split it to share single stores with another branch.
template <int kWords>
KP_DEVICE void store_whole(char* to, const uint32_t* w) {
#if defined(__HIP__) || defined(KP_COREX)
  if constexpr (kWords == 4) *reinterpret_cast<uint4*>(to) = make_uint4(w[0], w[1], w[2], w[3]);
  if constexpr (kWords == 2) *reinterpret_cast<uint2*>(to) = make_uint2(w[0], w[1]);
#else
  if constexpr (kWords == 4)
    __stwb(reinterpret_cast<uint4*>(to), make_uint4(w[0], w[1], w[2], w[3]));
  if constexpr (kWords == 2) __stwb(reinterpret_cast<uint2*>(to), make_uint2(w[0], w[1]));
#endif
}

template <int kWords, int kElementBytes>
KP_DEVICE void store_words(char* to, const uint32_t* words, int64_t bytes) {
  using Bits = typename Pack<char[kElementBytes]>::Bits;
  if (bytes >= 4 * kWords && reinterpret_cast<uintptr_t>(to) % (4 * kWords) == 0) {
    return store_whole<kWords>(to, words);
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
    return (i % 2 ? Half::high(pair) : Half::low(pair)) * kFp8Shrinks;
  });
}

// Eight elements as memory has them. Those of 16 bits take the first half.
struct RawEight {
  Pack<float> halves[2];
};

// The row has `left` elements from here on. What it lacks reads as 0. It is not of FP8.
KP_DEVICE RawEight fetch(AnyRow from, int64_t left) {
  if (from.type != Float::fp32) return {{load_words<4, 2>(from.data, 2 * left)}};
  return {{load_words<4, 4>(from.data, 4 * left), load_words<4, 4>(from.data + 16, 4 * left - 16)}};
}

KP_DEVICE uint32_t fetch_element(AnyRow from) {
  if (from.type == Float::fp32) return *reinterpret_cast<const uint32_t*>(from.data);
  return *reinterpret_cast<const uint16_t*>(from.data);
}

KP_DEVICE Eight widen(Float type, const RawEight& raw) {
  if (type == Float::fp32) return Eight::of([&](int i) { return raw.halves[i / 4][i % 4]; });
  const auto as = [&](auto it) {
    return Eight::of([&](int i) { return (i % 2 ? it.high : it.low)(raw.halves[0].word[i / 2]); });
  };
  return type == Float::fp16 ? as(Half{}) : as(BFloat{});
}

KP_DEVICE Eight load(AnyRow from, int64_t left) { return widen(from.type, fetch(from, left)); }

KP_DEVICE void store(AnyRow to, const Eight& x, int64_t left) {
  uint32_t words[8] = {};
  if (to.type == Float::fp32) {
#pragma unroll
    for (int i = 0; i < 8; ++i) words[i] = __float_as_uint(x[i]);
    store_words<4, 4>(to.data, words, 4 * left);
    store_words<4, 4>(to.data + 16, words + 4, 4 * left - 16);
  } else if (to.type == Float::fp8) {
    words[0] = to_fp8(x.x), words[1] = to_fp8(x.x + 4);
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

KP_DEVICE float round_to(Float type, float x) { return widen(type, bits_in(type, x)); }

KP_DEVICE void write_element(AnyRow to, float x) {
  if (to.type == Float::fp32) {
    *reinterpret_cast<float*>(to.data) = x;
  } else {
    *reinterpret_cast<uint16_t*>(to.data) = bits_in(to.type, x);
  }
}

}  // namespace kp::gpu
