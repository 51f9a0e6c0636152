// A row of weights in each format, and of tokens, as the words of a unit: floats, or pairs of bf16.
#pragma once

#include "cpu/simd/any_row.h"
#include "ops/products/params.h"

namespace kp::cpu::KP_ISA {

// A block of elements is two vectors of floats, or one of pairs.
template <int kPerWord>
struct Unpacked {
  Floats vectors[2 / kPerWord];
};

template <typename T>
struct WeightRow {
  static constexpr bool kIsSplit = kSplitsEvenOdd<T>;  // as floats: see Block
  static constexpr int64_t bytes(int64_t elements) { return elements * sizeof(T); }

  const char* data;

  static WeightRow of(const Weights& w, int64_t group, int64_t row) { return {w.at(group, row)}; }

  template <int kPerWord, typename Span>
  KP_INLINE Unpacked<kPerWord> at(int64_t i, Span span) const {
    const T* from = reinterpret_cast<const T*>(data) + i;
    if constexpr (kPerWord == 2)
      return {bit_cast<Floats>(load_pairs(from, span))};
    else
      return bit_cast<Unpacked<1>>(load(from, span));
  }
};

template <>
struct WeightRow<Mxfp4> {
  static constexpr bool kIsSplit = true;
  static constexpr int64_t bytes(int64_t elements) { return elements / 2; }

  const char* data;
  const uint8_t* exponents;
  const Mxfp4* tables;

  static WeightRow of(const Weights& w, int64_t group, int64_t row) {
    return {w.at(group, row), w.exponents_at(group, row), &Mxfp4::tables()};
  }

  // Its rows are whole blocks.
  template <int kPerWord, typename Span>
  KP_INLINE Unpacked<kPerWord> at(uint64_t i, Span) const {
    const auto* from = reinterpret_cast<const uint8_t*>(data) + i / 2;
    const uint8_t exponent = exponents[i / kMxBlock];
    if constexpr (kPerWord == 2)
      return {bit_cast<Floats>(tables->load_pairs(from, exponent))};
    else
      return bit_cast<Unpacked<1>>(tables->load(from, exponent));
  }
};

// Calls work(WeightRow<T>{}). Pairs are only of the formats that bf16 holds.
template <int kPerWord, typename Work>
KP_INLINE void with_format(const Weights& w, const Work& work) {
  if (w.exponents) return work(WeightRow<Mxfp4>{});
  if (w.type == Float::fp8) return work(WeightRow<Fp8>{});
  if constexpr (kPerWord == 1) {
    if (w.type == Float::fp16) return work(WeightRow<Fp16>{});
    if (w.type == Float::fp32) return work(WeightRow<float>{});
  }
  work(WeightRow<Bf16>{});
}

// `count` of a token's elements, in the order that the weights unpack in, with zeros to whole
// blocks.
template <int kPerWord>
void unpack_token(float* to, AnyRow from, int64_t count, const Weights& w) {
  const bool is_split = w.exponents || w.type == Float::bf16;
  for_blocks(count, [&](int64_t i, auto span) KP_INLINE_LAMBDA {
    if constexpr (kPerWord == 2) {
      store_vector(to + i / 2, load_pairs(from + i, span));
    } else {
      const Block x = load(from + i, span);
      store(to + i, is_split ? split_even_odd(x) : x);
    }
  });
}

}  // namespace kp::cpu::KP_ISA
