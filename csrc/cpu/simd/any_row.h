// Loads and stores of an AnyRow. Its blocks are always in the elements' order.
#pragma once

#include "core/any_row.h"
#include "cpu/simd/output.h"
#include "cpu/simd/small_floats.h"

namespace kp::cpu::KP_ISA {

KP_INLINE Block load(AnyRow from, Whole = {}) {
  if (from.type == Float::bf16) return load_in_order(reinterpret_cast<const Bf16*>(from.data));
  if (from.type == Float::fp16) return load(reinterpret_cast<const Fp16*>(from.data));
  if (from.type == Float::fp32) return load(reinterpret_cast<const float*>(from.data));
  return load(reinterpret_cast<const Fp8*>(from.data));
}
[[gnu::noinline]] inline Block load(AnyRow from, Part part) {
  float padded[kBlock] = {};
  std::memcpy(padded, from.data, part.count * size_of(from.type));
  return load(AnyRow{from.type, reinterpret_cast<char*>(padded)});
}

// Of bf16 or FP8.
template <typename Span>
KP_INLINE Words load_pairs(AnyRow from, Span span) {
  if (from.type == Float::fp8) return load_pairs(reinterpret_cast<const Fp8*>(from.data), span);
  return load_pairs(reinterpret_cast<const Bf16*>(from.data), span);
}

// FP8 is clamped to ±448.
KP_INLINE void store(AnyRow to, Block x, Whole = {}) {
  if (to.type == Float::bf16) {
    return store(reinterpret_cast<Bf16*>(to.data), split_even_odd(map(plain_nan, x)));
  }
  if (to.type == Float::fp16) return store(reinterpret_cast<Fp16*>(to.data), x);
  if (to.type == Float::fp32) return store(reinterpret_cast<float*>(to.data), x);
  store(reinterpret_cast<Fp8*>(to.data), x);
}
[[gnu::noinline]] inline void store(AnyRow to, Block x, Part part) {
  float padded[kBlock];
  store(AnyRow{to.type, reinterpret_cast<char*>(padded)}, x);
  std::memcpy(to.data, padded, part.count * size_of(to.type));
}

inline float read_element(AnyRow from) {
  if (from.type == Float::fp32) return load_vector<float>(from.data);
  if (from.type == Float::bf16) return to_float(load_vector<Bf16>(from.data));
  return to_float(load_vector<Fp16>(from.data));
}

// The lines of one block, of a row that is wanted soon.
KP_INLINE void prefetch(AnyRow block) {
  prefetch<kL2>(block.data);
  if (kBlock > 16 && block.type == Float::fp32) prefetch<kL2>(block.data, 64);
}

// Converts `count` elements to floats, and fills the last block with zeros.
inline void widen(float* to, AnyRow from, int64_t count) {
  for_blocks(count,
             [&](int64_t i, auto span) KP_INLINE_LAMBDA { store(to + i, load(from + i, span)); });
}

// `from` is padded to whole blocks.
inline void narrow(AnyRow to, const float* from, int64_t count) {
  for_blocks(count,
             [&](int64_t i, auto span) KP_INLINE_LAMBDA { store(to + i, load(from + i), span); });
}

// `x` holds elements of type T. As many are fetched from `next`.
template <typename T>
KP_INLINE void scale_to_fp8(AnyRow out, AnyRow x, AnyRow next, int64_t count, float factor) {
  const auto fetch = [&](int64_t i) KP_INLINE_LAMBDA { prefetch<kL2>(next.data, i * sizeof(T)); };
  for_blocks<T>(count, fetch, [&](int64_t i, auto span) KP_INLINE_LAMBDA {
    const Block y = load(reinterpret_cast<const T*>(x.data) + i, span) * splat(factor);
    store_block_of<T>(reinterpret_cast<Fp8*>(out.data) + i, y, span);
  });
}

}  // namespace kp::cpu::KP_ISA
