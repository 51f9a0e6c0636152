// FP8 (e4m3fn) and FP4 (e2m1), to and from floats and pairs of bf16.
#pragma once

#include "cpu/simd/block.h"

namespace kp::cpu::KP_ISA {

struct Fp8 {
  uint8_t bits;
};

// Moved into an fp16, its bits are its value over 256. Only a NaN's carry into the exponent's top.
KP_INLINE Block load(const Fp8* from, Whole = {}) {
  const Halves bits = extend_bytes(from) << 7 & 0xbf80;
  struct Two {
    Shorts a, b;
  };
  const auto [a, b] = bit_cast<Two>(bits | ((bits + 0x80) & 0x4000));
  return Block{widen_fp16(a), widen_fp16(b)} * splat(256);
}
KP_INLINE Block load(const Fp8* from, Part part) {
  Fp8 padded[kBlock] = {};
  std::memcpy(padded, from, part.count);
  return load(padded);
}

// x clamped to ±448 and rounded, with x.a in each lane's low half and x.b in its high one. Beside
// 2^20 times x's binade, a float's last place is that of x in FP8. So one addition rounds it, and
// leaves its fraction at the bottom and its binade at the top.
KP_INLINE Halves narrow_fp8(Block x) {
  const auto beside_binade = [](Floats y) KP_INLINE_LAMBDA {
    const Words bits = bit_cast<Words>(y);
    const Floats binade = max(splat(0x1p-6f), bit_cast<Floats>(bits & 0x7f800000));
    const Floats with_sign = bit_cast<Floats>(bit_cast<Words>(binade) | (bits & 0x80000000));
    return bit_cast<Words>(fma(with_sign, splat(0x1p20f), y));
  };
  constexpr uint16_t kBias = (121 + 20) << 3;
  using Signed = int16_t __attribute__((vector_size(sizeof(Halves))));
  const Words a = beside_binade(x.a), b = beside_binade(x.b);
  const Halves high = bit_cast<Halves>(a >> 16 | (b & 0xffff0000)), size = high & 0x7fff;
  const auto code =
      bit_cast<Signed>(bit_cast<Halves>((a & 0xffff) | b << 16) + (size >> 4) - kBias);
  const Signed most = Signed{} + 0x7e, clamped = code < most ? code : most;
  return bit_cast<Halves>(bit_cast<Signed>(size) > 0x7f80 ? most + 1 : clamped) |
         (high >> 8 & 0x80);
}

KP_INLINE void store(Fp8* to, Block x, Whole = {}) {
  const Words codes = bit_cast<Words>(narrow_fp8(x));
  store_low_bytes(to, codes, codes >> 16);
}

// A block in the order that T loads in.
template <typename T>
KP_INLINE void store_block_of(Fp8* to, Block x, Whole = {}) {
  using Codes = uint8_t __attribute__((vector_size(kBlock)));
  if constexpr (!kSplitsEvenOdd<T>) return store(to, x);
  store_vector(to, __builtin_convertvector(narrow_fp8(x), Codes));
}
template <typename T>
KP_INLINE void store_block_of(Fp8* to, Block x, Part part) {
  Fp8 padded[kBlock];
  store_block_of<T>(padded, x);
  std::memcpy(to, padded, part.count);
}

// For values that bf16 holds exactly.
KP_INLINE Words pair_up(Floats even, Floats odd) {
  return bit_cast<Words>(even) >> 16 | (bit_cast<Words>(odd) & 0xffff0000);
}

KP_INLINE Words load_pairs(const Fp8* from, Whole) {
#ifdef __AVX512F__
  // The subnormals and the NaN come from a table, in which the NaN is first.
  const Halves bits = extend_bytes(from), place = (bits + 1) & 0x7f;
  constexpr Halves kOthers{0x7fc0, 0, 0x3b00, 0x3b80, 0x3bc0, 0x3c00, 0x3c20, 0x3c40, 0x3c60};
  const Halves size = pick_below(9, kOthers, place, (place << 4) + (0x3c00 - 16));
  return bit_cast<Words>(size | (bits & 0x8000));
#else
  const Block x = split_even_odd(load(from));
  return pair_up(x.a, x.b);
#endif
}
KP_INLINE Words load_pairs(const Fp8* from, Part part) {
  Fp8 padded[kBlock] = {};
  std::memcpy(padded, from, part.count);
  return load_pairs(padded, Whole{});
}

// Of the code in each lane's low four bits.
KP_INLINE Floats widen_fp4(Words codes) {
#if defined(__AVX2__) && (KP_LANES == 8 || defined(__AVX512F__))
  constexpr Floats kSizes{0, 0.5f, 1, 1.5f, 2, 3, 4, 6};
  const Words size = bit_cast<Words>(pick(kSizes, codes & 7));
#else
  const Words place = codes & 7;
  const Words size = (place > 1 ? (place << 22) : Words{}) + (place > 0 ? 0x3f000000 : Words{});
#endif
  return bit_cast<Floats>(size | (codes & 8) << 28);
}

// MXFP4: each 32 elements are 16 bytes, low nibble first, and share a power of two.
class Mxfp4 {
 public:
  static const Mxfp4& tables() {
    static const Mxfp4 filled;
    return filled;
  }

  // Even elements beside odd ones.
  KP_INLINE Block load(const uint8_t* from, uint8_t exponent) const {
    const Words codes = widen_bytes(from);
    return Block{widen_fp4(codes), widen_fp4(codes >> 4)} * splat(scales_[exponent]);
  }

  KP_INLINE Words load_pairs(const uint8_t* from, uint8_t exponent) const {
#ifdef __AVX512F__
    const Words codes = widen_bytes(from);
    return bit_cast<Words>(pick(weights_[exponent], bit_cast<Halves>(codes | codes << 12)));
#else
    const Block x = load(from, exponent);
    return pair_up(x.a, x.b);
#endif
  }

 private:
  Mxfp4() {
    for (int exponent = 0; exponent < 256; ++exponent) {
      scales_[exponent] = exponent < 255 ? __builtin_ldexpf(1, exponent - 127) : __builtin_nanf("");
#ifdef __AVX512F__
      for (uint32_t code = 0; code < 32; ++code) {
        const float weight = widen_fp4(Words{} + code)[0] * scales_[exponent];
        weights_[exponent][code] = bit_cast<uint32_t>(weight) >> 16;
      }
#endif
    }
  }

  float scales_[256];
#ifdef __AVX512F__
  Halves weights_[256];
#endif
};

}  // namespace kp::cpu::KP_ISA
