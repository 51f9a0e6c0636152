// Loads, stores and rounding, two vectors of elements at a time.
#pragma once

#include <type_traits>

#include "core/dtype.h"
#include "cpu/simd/vector.h"

namespace kp::cpu::KP_ISA {

struct Fp16 {
  uint16_t bits;
};
struct Bf16 {
  uint16_t bits;
};

// Calls work(T{}) with the element type of `dtype`.
template <typename Work>
KP_INLINE void with_type(Float dtype, const Work& work) {
  if (dtype == Float::bf16) return work(Bf16{});
  if (dtype == Float::fp16) return work(Fp16{});
  work(float{});
}

constexpr int kBlock = 2 * kLanes;

// kBlock consecutive elements as floats. Their order depends on the type: a bf16 is the top half of
// a float, so its even elements go to `a` and its odd ones to `b` without crossing lanes. Other
// types fill `a`, then `b`. Element-wise work on one type need not care.
struct Block {
  Floats a, b;
};

template <typename T>
constexpr bool kSplitsEvenOdd = std::is_same_v<T, Bf16>;

template <typename Function, typename... Blocks>
KP_INLINE Block map(const Function& function, const Blocks&... blocks) {
  return {function(blocks.a...), function(blocks.b...)};
}

KP_INLINE Block operator+(Block x, Block y) { return {x.a + y.a, x.b + y.b}; }
KP_INLINE Block operator-(Block x) { return {-x.a, -x.b}; }
KP_INLINE Block operator*(Block x, Block y) { return {x.a * y.a, x.b * y.b}; }
KP_INLINE Block operator*(Block x, Floats y) { return {x.a * y, x.b * y}; }
KP_INLINE Block fma(Block x, Block y, Block z) { return {fma(x.a, y.a, z.a), fma(x.b, y.b, z.b)}; }
KP_INLINE Block fma(Block x, Floats y, Block z) { return {fma(x.a, y, z.a), fma(x.b, y, z.b)}; }

// How much of a block exists. A partial block loads as if zeros followed it.
struct Whole {};
struct Part {
  int64_t count;
};

// Calls work(i, span) for each block of `count` elements.
template <typename Work>
KP_INLINE void for_blocks(int64_t count, const Work& work) {
  int64_t i = 0;
  for (; i + kBlock <= count; i += kBlock) work(i, Whole{});
  if (i < count) work(i, Part{count - i});
}

// The same, and calls fetch(i) once for each cache line's worth of elements of type T.
template <typename T, typename Fetch, typename Work>
KP_INLINE void for_blocks(int64_t count, const Fetch& fetch, const Work& work) {
  constexpr int kLine = 64 / sizeof(T), kStep = kLine > kBlock ? kLine : kBlock;
  int64_t i = 0;
  for (; i + kStep <= count; i += kStep) {
    for (int line = 0; line < kStep; line += kLine) fetch(i + line);
#pragma GCC unroll 4
    for (int block = 0; block < kStep; block += kBlock) work(i + block, Whole{});
  }
  if constexpr (kStep > kBlock) {
#pragma GCC unroll 1
    for (; i + kBlock <= count; i += kBlock) work(i, Whole{});
  }
  if (i < count) work(i, Part{count - i});
}

// Rounding to bf16 keeps a NaN whose low half is clear, as in any NaN that came from a bf16 or from
// arithmetic on numbers. Pass fp32 operands through this first.
constexpr auto plain_nan = [](Floats x)
                               KP_INLINE_LAMBDA { return x == x ? x : splat(__builtin_nanf("")); };

KP_INLINE Block load(const float* from, Whole = {}) {
  return {load_vector<Floats>(from), load_vector<Floats>(from + kLanes)};
}
KP_INLINE Block load(const Fp16* from, Whole = {}) {
  return {widen_fp16(load_vector<Shorts>(from)), widen_fp16(load_vector<Shorts>(from + kLanes))};
}
KP_INLINE Block widen_bf16(Words pairs) {
  return {bit_cast<Floats>(pairs << 16), bit_cast<Floats>(pairs & 0xffff0000)};
}
KP_INLINE Words load_pairs(const Bf16* from, Whole) { return load_vector<Words>(from); }
KP_INLINE Words load_pairs(const Bf16* from, Part part) {
  Words padded{};
  std::memcpy(&padded, from, part.count * sizeof(Bf16));
  return padded;
}
KP_INLINE Block load(const Bf16* from, Whole = {}) { return widen_bf16(load_pairs(from, Whole{})); }
template <typename T>
KP_INLINE Block load(const T* from, Part part) {
  T padded[kBlock] = {};
  std::memcpy(padded, from, part.count * sizeof(T));
  return load(padded);
}

template <typename Vector>
KP_INLINE void put(void* to, Vector vector, bool stream) {
  stream ? stream_vector(to, vector) : store_vector(to, vector);
}

// Rounds to the type and stores. `stream` comes from Output::streams().
KP_INLINE void store(float* to, Block x, Whole = {}, bool stream = false) {
  put(to, x.a, stream);
  put(to + kLanes, x.b, stream);
}
KP_INLINE void store(Fp16* to, Block x, Whole = {}, bool stream = false) {
  put(to, in_register(narrow_fp16(x.a)), stream);
  put(to + kLanes, in_register(narrow_fp16(x.b)), stream);
}
KP_INLINE void store(Bf16* to, Block x, Whole = {}, bool stream = false) {
  put(to, narrow_bf16(x.a, x.b), stream);
}
template <typename T>
KP_INLINE void store(T* to, Block x, Part part, bool = false) {
  T padded[kBlock];
  store(padded, x);
  std::memcpy(to, padded, part.count * sizeof(T));
}

// Rounds off the last kDropped bits, in two instructions a vector. Ties go away from zero.
template <int kDropped>
KP_INLINE Block round_off(Block x) {
  constexpr uint32_t kUnit = 1u << kDropped;
  return map([](Floats v) { return bit_cast<Floats>((bit_cast<Words>(v) + kUnit / 2) & -kUnit); },
             x);
}

// The values that a store and a load would give, for a value that only approximates a root or an
// exponential. A tie in it is an accident of fp32, so it may go either way.
template <typename T>
KP_INLINE Block round_approximate_to(Block x) {
  if constexpr (std::is_same_v<T, Bf16>) {
    return round_off<16>(x);
  } else if constexpr (std::is_same_v<T, Fp16>) {
    return map([](Floats v) { return widen_fp16(narrow_fp16(v)); }, x);
  } else {
    return x;
  }
}

template <int kFirst>
struct EveryOther {
  static constexpr int lane(int i) { return 2 * i + kFirst; }
};
template <int kFirst>
struct Alternating {
  static constexpr int lane(int i) { return kFirst + i / 2 + i % 2 * kLanes; }
};

// Between the two orders: consecutive elements, and even ones beside odd ones.
KP_INLINE Block split_even_odd(Block x) {
  return {shuffle<EveryOther<0>>(x.a, x.b), shuffle<EveryOther<1>>(x.a, x.b)};
}
KP_INLINE Block merge_even_odd(Block x) {
  return {shuffle<Alternating<0>>(x.a, x.b), shuffle<Alternating<kLanes / 2>>(x.a, x.b)};
}

KP_INLINE Block load_in_order(const Bf16* from) {
  const auto widened = [](const Bf16* half) KP_INLINE_LAMBDA {
    return bit_cast<Floats>(widen_shorts(load_vector<Shorts>(half)) << 16);
  };
  return {widened(from), widened(from + kLanes)};
}

// Converts `count` elements to floats, in order, and fills the last block with zeros.
template <typename T>
KP_INLINE void widen(float* to, const T* from, int64_t count) {
  for_blocks(count, [&](int64_t i, auto span) {
    const Block x = load(from + i, span);
    store(to + i, kSplitsEvenOdd<T> ? merge_even_odd(x) : x);
  });
}

KP_INLINE float to_float(float x) { return x; }
KP_INLINE float to_float(Bf16 x) { return bit_cast<float>(uint32_t{x.bits} << 16); }
KP_INLINE float to_float(Fp16 x) { return widen_fp16(Shorts{x.bits})[0]; }

}  // namespace kp::cpu::KP_ISA
