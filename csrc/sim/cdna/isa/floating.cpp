// Vector floating-point arithmetic. Where the hardware approximates to within an ulp, as for
// reciprocals and exponentials, the result here is the exact one, rounded.
#include "sim/cdna/isa/bit_math.h"

namespace kernelproof::sim::cdna {
namespace {

// The type that a function sees.
template <class T>
using Value = std::conditional_t<std::is_same_v<T, F16>, float, T>;

template <class T>
inline bool is_signalling(T x) {
  using Bits = std::conditional_t<sizeof(T) == 4, u32, u64>;
  return (x != x) & !(bit_cast<Bits>(x) >> (std::numeric_limits<T>::digits - 2) & 1);
}

// A quiet NaN loses against a number, and -0 is less than +0.
template <bool most, class T>
inline T extreme(T a, T b) {
  const bool beats = (most ? a > b : a < b) | ((a == b) & ((std::copysign(T(1), a) > 0) == most));
  const T chosen = beats | (b != b) ? a : b;
  return is_signalling(a) | is_signalling(b) ? a + b : chosen;
}

// Any NaN wins.
template <bool most>
inline float strict_extreme(float a, float b, float c) {
  return (a != a) | (b != b) | (c != c) ? NAN : extreme<most>(extreme<most>(a, b), c);
}

inline float median(float a, float b, float c) {
  const float low = extreme<false>(a, b);
  if ((a != a) | (b != b) | (c != c)) return extreme<false>(low, c);
  return extreme<true>(low, extreme<false>(extreme<true>(a, b), c));
}

// The sum is rounded once when it is narrowed to fp16.
inline float fused_for_half(float a, float b, float c) {
  const double exact = double{a} * b + c;
  return round_to_odd(float(exact), float(exact - float(exact)));
}

// Without a call, so that it is vectorised. The series is good to 2^-37.
inline float power_of_two(float x) {
  const float bounded = x > -127 ? (x < 128 ? x : 128) : -127;
  const float whole = (bounded + 0x1.8p23f) - 0x1.8p23f;
  const double y = double{bounded - whole} * M_LN2;
  double series = 1.0 / 362880;
#pragma GCC unroll 9
  for (const double factor :
       {1.0 / 40320, 1.0 / 5040, 1.0 / 720, 1.0 / 120, 1.0 / 24, 1.0 / 6, 0.5, 1.0, 1.0}) {
    series = series * y + factor;
  }
  const u32 bits = bit_cast<u32>(float(series)) + (u32(i32(whole)) << 23);
  return x != x ? x : x < -126 ? 0 : bit_cast<float>(bits);
}

// Of an angle in turns.
inline double sine(double turns) {
  const double angle = std::remainder(turns, 1.0);
  return std::sin(2 * M_PI * (std::fabs(angle) > 0.25 ? std::copysign(0.5, angle) - angle : angle));
}

template <class T>
inline T scaled(T a, i32 exponent) {
  return std::ldexp(a, std::clamp(exponent, -4096, 4096));
}

// Multiplies by two powers that are exact, in a way that is vectorised.
template <>
inline float scaled(float a, i32 exponent) {
  const i32 bounded = std::clamp(exponent, -378, 381), third = bounded / 3;
  const auto power = [](i32 by) { return double{bit_cast<float>(u32(by + 127) << 23)}; };
  const i32 second = (bounded - third) / 2;
  return a * power(third) * power(second) * power(bounded - third - second);
}

template <class T>
void add_for_type(Ops& ops, const std::string& type) {
  using V = Value<T>;
  using Exponent = std::conditional_t<std::is_same_v<T, F16>, i16, i32>;
  const auto add = [&](const char* stem, const Op& op) { ops.add(stem + type, op); };
  // Only fp32 is common enough to be compiled twice.
  const auto common = [](auto* signature, auto function) {
    using Signature = std::remove_pointer_t<decltype(signature)>;
    if constexpr (std::is_same_v<T, float>) {
      return fast<Signature>(function);
    } else {
      return lanewise<Signature>(function);
    }
  };
  T (*one)(T) = nullptr;
  T (*two)(T, T) = nullptr;
  T (*with_exponent)(T, Exponent) = nullptr;
  add("v_add_", common(two, kPlus));
  add("v_mul_", common(two, kTimes));
  add("v_min_", common(two, [](V a, V b) { return extreme<false>(a, b); }));
  add("v_max_", common(two, [](V a, V b) { return extreme<true>(a, b); }));
  add("v_ldexp_", common(with_exponent, [](V a, i32 b) { return scaled(a, b); }));
  add("v_trunc_", common(one, [](V a) { return std::trunc(a); }));
  add("v_rndne_", common(one, [](V a) { return std::rint(a); }));
  add("v_ceil_", lanewise<T(T)>([](V a) { return std::ceil(a); }));
  add("v_floor_", lanewise<T(T)>([](V a) { return std::floor(a); }));
  add("v_fract_", lanewise<T(T)>([](V a) {
        const V below_one = std::is_same_v<T, F16> ? 0x1.FFCp-1 : std::nextafter(V(1), V(0));
        return std::min(a - std::floor(a), below_one);
      }));
  add("v_frexp_mant_", lanewise<T(T)>([](V a) {
        int exponent;
        return std::frexp(a, &exponent);
      }));
  add(sizeof(Exponent) == 2 ? "v_frexp_exp_i16_" : "v_frexp_exp_i32_",
      lanewise<Exponent(T)>(
          [](V a) { return std::isfinite(a) && a != 0 ? std::ilogb(a) + 1 : 0; }));

  // These units take no subnormal fp32 values, and give none.
  const auto tidy = [](V a) { return std::is_same_v<T, float> ? flushed(a) : a; };
  add("v_rcp_", common(one, [=](V a) { return tidy(1 / tidy(a)); }));
  add("v_sqrt_", common(one, [=](V a) { return std::sqrt(tidy(a)); }));
  add("v_rsq_", common(one, [=](V a) { return V(1 / std::sqrt(double{tidy(a)})); }));

  // A division is a fixed sequence whose result is the rounded quotient. Its last step is given
  // both operands and computes that, so the steps before it have no need to scale them.
  add("v_div_scale_",
      lanewise<Flagged<V>(V, V, V)>([](V a, V, V) { return Flagged<V>{a, false}; }));
  add("v_div_fixup_",
      lanewise<T(T, T, T)>([](V, V divisor, V dividend) { return dividend / divisor; }));

  if constexpr (!std::is_same_v<T, double>) {
    const u32 keeps = std::is_same_v<T, F16> ? kKeepsHalf : 0u;
    T (*three)(T, T, T) = nullptr;
    add("v_sub_", common(two, kMinus));
    add("v_subrev_", common(two, kMinusReversed));
    add("v_exp_", common(one, [](V a) { return power_of_two(a); }));
    add("v_log_", lanewise<T(T)>([=](V a) { return std::log2(tidy(a)); }));
    add("v_sin_", lanewise<T(T)>([](V a) { return V(sine(a)); }));
    add("v_cos_", lanewise<T(T)>([](V a) { return V(sine(0.25 - std::remainder(a, 1.0))); }));
    ops.add("v_min3_" + type, lanewise<T(T, T, T)>([](V a, V b, V c) {
              return extreme<false>(extreme<false>(a, b), c);
            }),
            keeps);
    ops.add("v_max3_" + type,
            common(three, [](V a, V b, V c) { return extreme<true>(extreme<true>(a, b), c); }),
            keeps);
    ops.add("v_med3_" + type, lanewise<T(T, T, T)>([](auto... x) { return median(x...); }), keeps);
    add("v_minimum3_", lanewise<T(T, T, T)>([](auto... x) { return strict_extreme<false>(x...); }));
    add("v_maximum3_", common(three, [](auto... x) { return strict_extreme<true>(x...); }));
  }
}

// The 53 bits of 2 / pi that matter, in this segment, for reducing an angle as large as `a`.
double segment_of_two_over_pi(double a, u32 segment) {
  static constexpr u64 kFraction[] = {
      0xA2F9836E4E441529, 0xFC2757D1F534DDC0, 0xDB6295993C439041, 0xFE5163ABDEBBC561,
      0xB7246E3A424DD2E0, 0x06492EEA09D1921C, 0xFE1DEB1CB129A73E, 0xE88235F52EBB4484,
      0xE99C7026B45F7E41, 0x3991D639835339F4, 0x9C845F8BBDF9283B, 0x1FF897FFDE05980F,
      0xEF2F118B5A0A6D1F, 0x6D367ECF27CB09B7, 0x4F463F669E5FEA2D, 0x7527BAC7EBE5F17B,
      0x3D0739F78A5292EA, 0x6BFB5FB11F8D5D08, 0x56033046FC7B0000};
  const i32 exponent = field(bit_cast<u64>(a), 52, 11);
  const u32 first = 53 * (segment & 31) + std::max(exponent - 1077, 0);
  u64 bits = 0;
  for (u32 at = first; at < first + 53; ++at) {
    bits = bits << 1 | (at / 64 < std::size(kFraction) && kFraction[at / 64] >> (63 - at % 64) & 1);
  }
  return std::ldexp(double(bits), (exponent >= 1968 ? 128 : 0) - 53 - i32(first));
}

template <class Format>
float dot_of_pairs(u32 a, u32 b, float sum) {
  return double{Format::widen(a & 0xFFFF)} * Format::widen(b & 0xFFFF) +
         double{Format::widen(a >> 16)} * Format::widen(b >> 16) + sum;
}

}  // namespace

void add_float_ops(Ops& ops) {
  add_for_type<F16>(ops, "f16");
  add_for_type<float>(ops, "f32");
  add_for_type<double>(ops, "f64");
  ops.add("v_trig_preop_f64",
          lanewise<double(double, u32)>([](auto... x) { return segment_of_two_over_pi(x...); }));
  ops.add("v_rcp_iflag_f32", ops["v_rcp_f32"]);
  ops.add("v_div_fixup_legacy_f16", ops["v_div_fixup_f16"]);
  ops.add("v_div_fixup_f16", ops["v_div_fixup_legacy_f16"], kKeepsHalf);
  ops.add("v_mul_legacy_f32", lanewise<float(float, float)>(
                                  [](float a, float b) { return a == 0 || b == 0 ? 0 : a * b; }));

  const auto fused = [](auto a, auto b, auto c) { return std::fma(a, b, c); };
  ops.add("v_fma_f32,v_fmamk_f32,v_fmaak_f32,v_div_fmas_f32",
          fast<float(float, float, float)>(fused));
  ops.add("v_fma_f64,v_div_fmas_f64", fast<double(double, double, double)>(fused));
  ops.add("v_fma_legacy_f16",
          lanewise<F16(F16, F16, F16)>([](auto... x) { return fused_for_half(x...); }));
  ops.add("v_fma_f16", ops["v_fma_legacy_f16"], kKeepsHalf);
  ops.add("v_fmac_f32", ops["v_fma_f32"], kAccumulates);
  ops.add("v_fmac_f64", ops["v_fma_f64"], kAccumulates);
  ops.add("v_fma_mix_f32", ops["v_fma_f32"], kMixed);
  ops.add("v_fma_mixlo_f16,v_fma_mixhi_f16", fast<F16(float, float, float)>(fused),
          kMixed | kKeepsHalf);

  ops.add("v_dot2_f32_f16", lanewise<float(Halves, Halves, float)>(
                                [](auto... x) { return dot_of_pairs<Half>(x...); }));
  ops.add("v_dot2_f32_bf16",
          lanewise<float(u32, u32, float)>([](auto... x) { return dot_of_pairs<Bfloat>(x...); }));
  ops.add("v_dot2c_f32_f16", ops["v_dot2_f32_f16"], kAccumulates);
  ops.add("v_dot2c_f32_bf16", ops["v_dot2_f32_bf16"], kAccumulates);
}

}  // namespace kernelproof::sim::cdna
