// Conversions between formats.
#include "sim/cdna/isa/bit_math.h"
#include "sim/machine/float8.h"

namespace kernelproof::sim::cdna {
namespace {

// Towards zero, saturating; NaN gives 0.
template <class T>
constexpr auto kToInteger = [](double a) {
  using Limits = std::numeric_limits<T>;
  return T(a >= Limits::max() ? Limits::max() : a > Limits::min() ? a : a == a ? Limits::min() : 0);
};

inline u32 half_towards_zero(float a) {
  const u32 nearest = Half::narrow(a);
  return nearest - (std::fabs(Half::widen(nearest)) > std::fabs(a));
}

inline u64 two_floats(float low, float high) {
  return bit_cast<u32>(low) | u64{bit_cast<u32>(high)} << 32;
}

template <int byte>
Op from_byte() {
  return lanewise<float(u32)>([](u32 a) { return i32(field(a, 8 * byte, 8)); });
}

// Of a scale, only the exponent counts.
inline float power_in(float scale) {
  const u32 exponent = field(bit_cast<u32>(scale), 23, 8);
  return exponent == 255 ? NAN : std::ldexp(1.0f, int(exponent) - 127);
}

// Out of line: these are rare, and large.
__attribute__((noinline)) float from_float8(int mantissa_bits, u32 bits, u32 mode) {
  return Float8{mantissa_bits, (mode & kOcpFloats) != 0}.widen(bits);
}

__attribute__((noinline)) u32 to_float8s(int mantissa_bits, float low, float high, u32 mode) {
  const Float8 format{mantissa_bits, (mode & kOcpFloats) != 0};
  const bool saturates = mode & kSaturatesHalves;
  return format.narrow(low, saturates) | format.narrow(high, saturates) << 8;
}

template <int bits, class Format>
void add_scaled_pairs(Ops& ops, const std::string& narrow, const std::string& wide) {
  ops.add("v_cvt_scalef32_pk_" + narrow + "_" + wide,
          lanewise<u16(u32, float, Mode)>([](u32 a, float scale, u32 mode) {
            return to_float8s(bits, Format::widen(a & 0xFFFF) / power_in(scale),
                              Format::widen(a >> 16) / power_in(scale), mode);
          }),
          kKeepsHalf);
  ops.add("v_cvt_scalef32_pk_" + wide + "_" + narrow,
          lanewise<u32(u16, float, Mode)>([](u32 a, float scale, u32 mode) {
            return Format::narrow(from_float8(bits, a, mode) * power_in(scale)) |
                   Format::narrow(from_float8(bits, a >> 8, mode) * power_in(scale)) << 16;
          }));
}

template <int bits>
void add_float8(Ops& ops, const std::string& name) {
  ops.add("v_cvt_f32_" + name,
          lanewise<float(u32, Mode)>([](u32 a, u32 mode) { return from_float8(bits, a, mode); }));
  ops.add("v_cvt_pk_f32_" + name, lanewise<u64(u32, Mode)>([](u32 a, u32 mode) {
            return two_floats(from_float8(bits, a, mode), from_float8(bits, a >> 8, mode));
          }));
  ops.add("v_cvt_pk_" + name + "_f32",
          lanewise<u16(float, float, Mode)>([](auto... x) { return to_float8s(bits, x...); }),
          kKeepsHalf);
  ops.add("v_cvt_scalef32_pk_f32_" + name,
          lanewise<u64(u16, float, Mode)>([](u32 a, float scale, u32 mode) {
            return two_floats(from_float8(bits, a, mode) * power_in(scale),
                              from_float8(bits, a >> 8, mode) * power_in(scale));
          }));
  ops.add("v_cvt_scalef32_pk_" + name + "_f32",
          lanewise<u16(float, float, float, Mode)>([](float a, float b, float scale, u32 mode) {
            return to_float8s(bits, a / power_in(scale), b / power_in(scale), mode);
          }),
          kKeepsHalf);
  add_scaled_pairs<bits, Half>(ops, name, "f16");
  add_scaled_pairs<bits, Bfloat>(ops, name, "bf16");
}

}  // namespace

void add_conversion_ops(Ops& ops) {
  ops.add("v_cvt_f32_f16", fast<float(F16)>(kSame));
  ops.add("v_cvt_f16_f32", fast<F16(float)>(kSame));
  ops.add("v_cvt_f32_bf16", lanewise<float(u16)>([](u32 a) { return Bfloat::widen(a); }));
  ops.add("v_cvt_f64_f32", lanewise<double(float)>(kSame));
  ops.add("v_cvt_f32_f64", lanewise<float(double)>(kSame));
  ops.add("v_cvt_f32_i32", fast<float(i32)>(kSame));
  ops.add("v_cvt_f32_u32", fast<float(u32)>(kSame));
  ops.add("v_cvt_f64_i32", lanewise<double(i32)>(kSame));
  ops.add("v_cvt_f64_u32", lanewise<double(u32)>(kSame));
  ops.add("v_cvt_f16_i16", lanewise<F16(i16)>(kSame));
  ops.add("v_cvt_f16_u16", lanewise<F16(u16)>(kSame));
  ops.add("v_cvt_f32_ubyte0", from_byte<0>());
  ops.add("v_cvt_f32_ubyte1", from_byte<1>());
  ops.add("v_cvt_f32_ubyte2", from_byte<2>());
  ops.add("v_cvt_f32_ubyte3", from_byte<3>());
  ops.add("v_cvt_off_f32_i4",
          lanewise<float(i32)>([](i32 a) { return bit_field(a, 0, 4) / 16.0f; }));

  ops.add("v_cvt_i32_f32", fast<i32(float)>(kToInteger<i32>));
  ops.add("v_cvt_u32_f32", fast<u32(float)>(kToInteger<u32>));
  ops.add("v_cvt_i32_f64", lanewise<i32(double)>(kToInteger<i32>));
  ops.add("v_cvt_u32_f64", lanewise<u32(double)>(kToInteger<u32>));
  ops.add("v_cvt_i16_f16", lanewise<i16(F16)>(kToInteger<i16>));
  ops.add("v_cvt_u16_f16", lanewise<u16(F16)>(kToInteger<u16>));
  ops.add("v_cvt_flr_i32_f32",
          lanewise<i32(float)>([](float a) { return kToInteger<i32>(std::floor(a)); }));
  ops.add("v_cvt_rpi_i32_f32",
          lanewise<i32(float)>([](float a) { return kToInteger<i32>(std::floor(a + 0.5)); }));

  using Pair = u32(float, float);
  ops.add("v_cvt_pk_f16_f32", fast<u32(float, float, Mode)>([](float a, float b, u32 mode) {
            return narrow_to_half(a, mode) | narrow_to_half(b, mode) << 16;
          }));
  ops.add("v_cvt_pk_bf16_f32",
          fast<Pair>([](float a, float b) { return Bfloat::narrow(a) | Bfloat::narrow(b) << 16; }));
  ops.add("v_cvt_pkrtz_f16_f32", lanewise<Pair>([](float a, float b) {
            return half_towards_zero(a) | half_towards_zero(b) << 16;
          }));
  ops.add("v_pack_b32_f16",
          fast<u32(Halves, Halves)>([](u32 a, u32 b) { return u16(a) | b << 16; }));
  ops.add("v_cvt_pk_u16_u32", lanewise<u32(u32, u32)>([](u32 a, u32 b) {
            return saturate<u16>(a) | saturate<u16>(b) << 16;
          }));
  ops.add("v_cvt_pk_i16_i32", lanewise<u32(i32, i32)>([](i32 a, i32 b) {
            return u16(saturate<i16>(a)) | u32(saturate<i16>(b)) << 16;
          }));

  ops.add("v_sat_pk_u8_i16", lanewise<u16(u32)>([](u32 a) {
            return saturate<uint8_t>(i16(a)) | saturate<uint8_t>(i16(a >> 16)) << 8;
          }));

  add_float8<3>(ops, "fp8");
  add_float8<2>(ops, "bf8");
}

}  // namespace kernelproof::sim::cdna
