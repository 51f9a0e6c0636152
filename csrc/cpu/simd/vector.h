// The compiler's vector types at this instruction set's width, and the few operations on them that
// need an intrinsic. No other file names one, but for the tile instructions in matrix/tiles.h.
#pragma once

#include <cstdint>
#include <cstring>
#include <utility>

#include "core/rows.h"

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__x86_64__)
#include <emmintrin.h>  // which is far quicker to compile
#elif defined(__aarch64__) && !defined(KP_BASELINE)
#define KP_NEON
#include <arm_neon.h>
#endif

#define KP_INLINE_LAMBDA __attribute__((always_inline))

namespace kp::cpu::KP_ISA {

constexpr int kLanes = KP_LANES;

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));
using Shorts = uint16_t __attribute__((vector_size(2 * kLanes)));
using Halves = uint16_t __attribute__((vector_size(4 * kLanes)));  // two to a lane

template <typename To, typename From>
KP_INLINE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

template <typename Vector>
KP_INLINE Vector load_vector(const void* address) {
  Vector vector;
  std::memcpy(&vector, address, sizeof vector);
  return vector;
}

template <typename Vector>
KP_INLINE void store_vector(void* address, Vector vector) {
  std::memcpy(address, &vector, sizeof vector);
}

KP_INLINE Floats splat(float value) { return value - Floats{}; }

KP_INLINE Floats abs(Floats x) { return bit_cast<Floats>(bit_cast<Words>(x) & 0x7fffffff); }

// Keeps a value in a register. GCC would rather load it again for each of its uses, or convert it
// straight into memory, which is slower than converting and then storing.
template <typename Value>
KP_INLINE Value in_register(Value x) {
#if defined(__AVX512F__) || (defined(__AVX2__) && KP_LANES == 8)
  if constexpr (sizeof x >= 16) {
    asm("" : "+v"(x));
  } else {
    asm("" : "+r"(x));
  }
#endif
  return x;
}

// Lane i of the result is lane Pick::lane(i) of a followed by b.
template <typename Pick, typename Vector, int... kLane>
KP_INLINE Vector shuffle(Vector a, Vector b, std::integer_sequence<int, kLane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Pick::lane(kLane)...);
#else
  return __builtin_shuffle(a, b, Ints{Pick::lane(kLane)...});
#endif
}

template <typename Pick, typename Vector>
KP_INLINE Vector shuffle(Vector a, Vector b) {
  return shuffle<Pick>(a, b, std::make_integer_sequence<int, kLanes>{});
}

// fma is a · b + c, with one rounding where the set can. min and max keep a NaN in their second
// operand; what they make of one in their first depends on the set.
#if defined(__AVX512F__)
KP_INLINE Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
KP_INLINE Floats min(Floats a, Floats b) { return _mm512_maskz_min_ps(0xffff, a, b); }
KP_INLINE Floats max(Floats a, Floats b) { return _mm512_maskz_max_ps(0xffff, a, b); }
KP_INLINE Floats widen_fp16(Shorts bits) {
  return _mm512_maskz_cvtph_ps(0xffff, bit_cast<__m256i>(bits));
}
KP_INLINE Shorts narrow_fp16(Floats x) {
  return bit_cast<Shorts>(_mm512_maskz_cvtps_ph(0xffff, x, _MM_FROUND_TO_NEAREST_INT));
}

// x less the nearest multiple of 2^-kBits, and 0 if x is infinite.
template <int kBits>
KP_INLINE Floats beyond_nearest(Floats x) {
  return _mm512_maskz_reduce_ps(0xffff, x, kBits << 4 | _MM_FROUND_TO_NEAREST_INT);
}
KP_INLINE Floats times_two_to_floor_of(Floats x, Floats n) {
  return _mm512_maskz_scalef_ps(0xffff, x, n);
}
KP_INLINE Floats min_abs(Floats a, Floats b) { return _mm512_maskz_range_ps(0xffff, a, b, 0b1010); }
// The larger magnitude, with the sign of x.
KP_INLINE Floats at_least_as_large(Floats x, Floats least) {
  return _mm512_maskz_range_ps(0xffff, x, least, 0b0011);
}

// The entries of a table of 32 that the low bits of `indices` name.
KP_INLINE Floats pick(const float* table, Words indices) {
  return _mm512_permutex2var_ps(load_vector<Floats>(table), bit_cast<__m512i>(indices),
                                load_vector<Floats>(table + kLanes));
}
#elif defined(__AVX2__)
// Applies an 8-lane instruction to each 8 lanes of the operands.
template <typename Result, typename Instruction, typename... Operands>
KP_INLINE Result by_eights(Instruction instruction, const Operands&... operands) {
  Result result;
  constexpr int kParts = kLanes / 8;
  for (int part = 0; part < kParts; ++part) {
    const auto piece =
        instruction(reinterpret_cast<const char*>(&operands) + part * sizeof(operands) / kParts...);
    store_vector(reinterpret_cast<char*>(&result) + part * sizeof piece, piece);
  }
  return result;
}
KP_INLINE __m256 eight(const char* lanes) { return load_vector<__m256>(lanes); }

KP_INLINE Floats fma(Floats a, Floats b, Floats c) {
  return by_eights<Floats>([](auto... x) { return _mm256_fmadd_ps(eight(x)...); }, a, b, c);
}
KP_INLINE Floats min(Floats a, Floats b) {
  return by_eights<Floats>([](auto... x) { return _mm256_min_ps(eight(x)...); }, a, b);
}
KP_INLINE Floats max(Floats a, Floats b) {
  return by_eights<Floats>([](auto... x) { return _mm256_max_ps(eight(x)...); }, a, b);
}
KP_INLINE Floats widen_fp16(Shorts bits) {
  return by_eights<Floats>([](auto x) { return _mm256_cvtph_ps(load_vector<__m128i>(x)); }, bits);
}
KP_INLINE Shorts narrow_fp16(Floats floats) {
  return by_eights<Shorts>(
      [](auto x) { return _mm256_cvtps_ph(eight(x), _MM_FROUND_TO_NEAREST_INT); }, floats);
}
#elif defined(KP_NEON)
KP_INLINE Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
KP_INLINE Floats min(Floats a, Floats b) { return vminq_f32(a, b); }
KP_INLINE Floats max(Floats a, Floats b) { return vmaxq_f32(a, b); }
KP_INLINE Floats widen_fp16(Shorts bits) { return vcvt_f32_f16(bit_cast<float16x4_t>(bits)); }
KP_INLINE Shorts narrow_fp16(Floats x) { return bit_cast<Shorts>(vcvt_f16_f32(x)); }
#else
KP_INLINE Floats fma(Floats a, Floats b, Floats c) { return a * b + c; }
KP_INLINE Floats min(Floats a, Floats b) { return a < b ? a : b; }
KP_INLINE Floats max(Floats a, Floats b) { return a > b ? a : b; }

KP_INLINE Floats widen_fp16(Shorts bits) {
  const Ints half = __builtin_convertvector(bits, Ints), magnitude = half & 0x7fff;
  const Ints normal = (magnitude << 13) + ((127 - 15) << 23);
  const Ints subnormal = bit_cast<Ints>(__builtin_convertvector(magnitude, Floats) * 0x1p-24f);
  const Ints wide = magnitude < 0x0400   ? subnormal
                    : magnitude < 0x7c00 ? normal
                                         : normal | 0x7f800000;
  return bit_cast<Floats>(bit_cast<Words>(wide) | bit_cast<Words>(half & 0x8000) << 16);
}

KP_INLINE Shorts narrow_fp16(Floats x) {
  const Words bits = bit_cast<Words>(x), magnitude = bits & 0x7fffffff;
  const Words normal = (magnitude - ((127 - 15) << 23) + 0x0fff + (magnitude >> 13 & 1)) >> 13;

  // Beside 0.5 a float's last place is 2^-24, so the addition rounds as a subnormal must.
  const Words subnormal = bit_cast<Words>(bit_cast<Floats>(magnitude) + 0.5f) & 0x07ff;
  const Floats size = bit_cast<Floats>(magnitude);
  const Words beyond = size == size ? Words{} + 0x7c00 : Words{} + 0x7e00;
  const Words half = size < 0x1p-14f ? subnormal : size < 0x1p16f ? normal : beyond;
  return __builtin_convertvector(half | (bits >> 16 & 0x8000), Shorts);
}
#endif

// Adds to each lane the products of its two bf16 in a and in b. Subnormals count as 0.
#if defined(__AVX512BF16__)
constexpr bool kHasDotPairs = true;
KP_INLINE Floats dot_pairs(Words a, Words b, Floats sums) {
  return _mm512_dpbf16_ps(sums, bit_cast<__m512bh>(a), bit_cast<__m512bh>(b));
}
#elif defined(KP_NEON) && defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
constexpr bool kHasDotPairs = true;
KP_INLINE Floats dot_pairs(Words a, Words b, Floats sums) {
  return vbfdotq_f32(sums, bit_cast<bfloat16x8_t>(a), bit_cast<bfloat16x8_t>(b));
}
#else
constexpr bool kHasDotPairs = false;
Floats dot_pairs(Words a, Words b, Floats sums);  // only named, in code that is discarded
#endif

// Each of 2 · kLanes bytes with its sign, and each of kLanes bytes or halves without.
// store_low_bytes keeps a byte of each lane.
#if defined(__AVX512F__)
KP_INLINE Halves extend_bytes(const void* from) {
  return Halves(_mm512_cvtepi8_epi16(load_vector<__m256i>(from)));
}
KP_INLINE Words widen_bytes(const void* from) {
  return Words(_mm512_maskz_cvtepu8_epi32(0xffff, load_vector<__m128i>(from)));
}
KP_INLINE Words widen_shorts(Shorts x) {
  return Words(_mm512_maskz_cvtepu16_epi32(0xffff, __m256i(x)));
}
KP_INLINE void store_low_bytes(void* to, Words a, Words b) {
  store_vector(to, _mm512_maskz_cvtepi32_epi8(0xffff, __m512i(a)));
  store_vector(static_cast<char*>(to) + 16, _mm512_maskz_cvtepi32_epi8(0xffff, __m512i(b)));
}

// The entries of a vector that the low bits of `indices` name.
KP_INLINE Floats pick(Floats table, Words indices) {
  return _mm512_maskz_permutexvar_ps(0xffff, __m512i(indices), table);
}
KP_INLINE Halves pick(Halves table, Halves indices) {
  return Halves(_mm512_permutexvar_epi16(__m512i(indices), __m512i(table)));
}
KP_INLINE Halves pick_below(short limit, Halves table, Halves indices, Halves otherwise) {
  const __mmask32 is_below = _mm512_cmplt_epu16_mask(__m512i(indices), _mm512_set1_epi16(limit));
  return Halves(_mm512_mask_permutexvar_epi16(__m512i(otherwise), is_below, __m512i(indices),
                                              __m512i(table)));
}
#elif defined(__AVX2__) && KP_LANES == 8
KP_INLINE Halves extend_bytes(const void* from) {
  return Halves(_mm256_cvtepi8_epi16(load_vector<__m128i>(from)));
}
KP_INLINE Words widen_bytes(const void* from) {
  return Words(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(load_vector<int64_t>(from))));
}
KP_INLINE Words widen_shorts(Shorts x) { return Words(_mm256_cvtepu16_epi32(__m128i(x))); }
KP_INLINE void store_low_bytes(void* to, Words a, Words b) {
  const __m256i halves = _mm256_packus_epi32(__m256i(a & 0xff), __m256i(b & 0xff));
  const __m256i bytes =
      _mm256_permutevar8x32_epi32(_mm256_packus_epi16(halves, halves), __m256i(Ints{0, 4, 1, 5}));
  store_vector(to, _mm256_castsi256_si128(bytes));
}
KP_INLINE Floats pick(Floats table, Words indices) {
  return _mm256_permutevar8x32_ps(table, __m256i(indices));
}
#else
using Bytes = uint8_t __attribute__((vector_size(kLanes)));
KP_INLINE Halves extend_bytes(const void* from) {
  using Signed = int8_t __attribute__((vector_size(2 * kLanes)));
  return __builtin_convertvector(load_vector<Signed>(from), Halves);
}
KP_INLINE Words widen_bytes(const void* from) {
  return __builtin_convertvector(load_vector<Bytes>(from), Words);
}
KP_INLINE Words widen_shorts(Shorts x) { return __builtin_convertvector(x, Words); }
KP_INLINE void store_low_bytes(void* to, Words a, Words b) {
  store_vector(to, __builtin_convertvector(a, Bytes));
  store_vector(static_cast<char*>(to) + kLanes, __builtin_convertvector(b, Bytes));
}
#endif

KP_INLINE Ints lane_numbers() {
  Ints numbers;
  for (int lane = 0; lane < kLanes; ++lane) numbers[lane] = lane;
  return numbers;
}

KP_INLINE Ints higher(Ints a, Ints b) { return a > b ? a : b; }
KP_INLINE Ints lower(Ints a, Ints b) { return a < b ? a : b; }

// Bit i says whether a comparison held in lane i.
KP_INLINE uint32_t lanes_set(Ints held) {
#if defined(__AVX512F__)
  return _mm512_movepi32_mask(__m512i(held));
#elif defined(__AVX2__) && KP_LANES == 8
  return _mm256_movemask_ps(__m256(held));
#else
  uint32_t bits = 0;
  for (int lane = 0; lane < kLanes; ++lane) bits |= held[lane] & 1 << lane;
  return bits;
#endif
}

#ifndef __AVX512F__
// In each lane, the low half of `low` and the high half of `high`.
KP_INLINE Words join_halves(Words low, Words high) {
#if defined(__AVX2__) && KP_LANES == 8
  return bit_cast<Words>(_mm256_blend_epi16(bit_cast<__m256i>(low), bit_cast<__m256i>(high), 0xaa));
#else
  return (low & 0xffff) | (high & 0xffff0000);
#endif
}

// 1 in each half that is 0, and 0 in the others.
KP_INLINE Halves one_where_zero(Halves x) {
#if defined(__AVX2__) && KP_LANES == 8
  return Halves(_mm256_subs_epu16(_mm256_set1_epi16(1), __m256i(x)));
#else
  return bit_cast<Halves>(x == 0) & 1;
#endif
}
#endif

// Rounds to bf16, to nearest with ties to even: `even` into each lane's low half, and `odd` into
// its high one. A NaN survives if its low half is clear.
KP_INLINE Halves narrow_bf16(Floats even, Floats odd) {
#ifdef __AVX512F__
  const auto a = bit_cast<__m512i>(even), b = bit_cast<__m512i>(odd);
  const __m512i swap = _mm512_set4_epi32(0x0d0c0f0e, 0x09080b0a, 0x05040706, 0x01000302);
  const __m512i kept = _mm512_mask_shuffle_epi8(b, 0x3333333333333333, a, swap);
  const __m512i dropped = _mm512_mask_shuffle_epi8(a, 0xcccccccccccccccc, b, swap);

  // An odd bit that is kept tips a tie over the half.
  const __m512i one = _mm512_set1_epi16(1), half = _mm512_set1_epi16(-0x8000);
  const __mmask32 rounds_up = _mm512_cmpgt_epu16_mask(dropped | (kept & one), half);
  return bit_cast<Halves>(_mm512_mask_add_epi16(kept, rounds_up, kept, one));
#else
  // Adding a half sends ties up, and leaves them with nothing to drop: those go back down if they
  // came out odd.
  const Words a = bit_cast<Words>(even) + 0x8000, b = bit_cast<Words>(odd) + 0x8000;
  const auto kept = bit_cast<Halves>(join_halves(a >> 16, b));
  const auto dropped = bit_cast<Halves>(join_halves(a, b << 16));
  return kept & ~one_where_zero(dropped);
#endif
}

// table[indices[i]] for each half of a vector. Gather instructions are slower on most cores. Loads
// bound it, so one load takes two indices. The table needs a spare entry at its end: a part's first
// entry comes by a plain load, which is cheaper than an insertion.
KP_INLINE Halves look_up(const uint16_t* table, const uint16_t* indices) {
  using Eight = uint16_t __attribute__((vector_size(16)));
  using Four = uint32_t __attribute__((vector_size(16)));
  Eight parts[kLanes / 4];
#pragma GCC unroll 4
  for (int part = 0; part < kLanes / 4; ++part, indices += 8) {
    Eight entries;
#pragma GCC unroll 4
    for (int i = 0; i < 8; i += 2) {
      const uint32_t pair = in_register(load_vector<uint32_t>(indices + i));
      if (i == 0) {
        entries = bit_cast<Eight>(Four{load_vector<uint32_t>(table + (pair & 0xffff))});
      } else {
        entries[i] = table[pair & 0xffff];
      }
      entries[i + 1] = table[pair >> 16];
    }
    parts[part] = entries;
  }
#if defined(__AVX2__) && KP_LANES == 8
  return Halves(_mm256_set_m128i(__m128i(parts[1]), __m128i(parts[0])));
#else
  return bit_cast<Halves>(parts);
#endif
}

// A store that bypasses the cache, to an address aligned to 16 bytes. Such stores are ordered only
// by finish_streaming().
template <typename Vector>
KP_INLINE void stream_vector(void* address, Vector vector) {
#ifdef __AVX2__
  if (__builtin_expect(reinterpret_cast<uintptr_t>(address) % sizeof vector == 0, true)) {
#ifdef __AVX512F__
    if constexpr (sizeof vector == 64) {
      return _mm512_stream_si512(static_cast<__m512i*>(address), bit_cast<__m512i>(vector));
    }
#endif
    if constexpr (sizeof vector == 32) {
      return _mm256_stream_si256(static_cast<__m256i*>(address), bit_cast<__m256i>(vector));
    }
  }
#endif
#ifdef __x86_64__
  if constexpr (sizeof vector >= 16) {
    struct Pieces {
      __m128i piece[sizeof(Vector) / 16];
    };
    const auto pieces = bit_cast<Pieces>(vector);
    for (size_t i = 0; i < sizeof vector / 16; ++i) {
      _mm_stream_si128(static_cast<__m128i*>(address) + i, pieces.piece[i]);
    }
    return;
  }
#endif
  store_vector(address, vector);
}

KP_INLINE void finish_streaming() {
#ifdef __x86_64__
  _mm_sfence();
#endif
}

template <int kDistance>
struct Across {
  static constexpr int lane(int i) { return i ^ kDistance; }
};

// Combines all lanes, in a fixed order, and gives the result in each.
template <int kDistance = kLanes / 2, typename Vector, typename Combine>
KP_INLINE Vector reduce(Vector x, Combine combine) {
  x = combine(x, shuffle<Across<kDistance>>(x, x));
  if constexpr (kDistance > 1) return reduce<kDistance / 2>(x, combine);
  return x;
}

KP_INLINE float sum_of_lanes(Floats x) {
  return reduce(x, [](Floats a, Floats b) { return a + b; })[0];
}

}  // namespace kp::cpu::KP_ISA
