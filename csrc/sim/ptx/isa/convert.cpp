// cvt.
#include <algorithm>

#include "sim/machine/float_math.h"
#include "sim/ptx/isa/isa.h"
#include "sim/ptx/isa/lanewise.h"

namespace kernelproof::sim::ptx {
namespace {

// clang-format off
template <class To, class From> To cast(From a) { return To(a); }
template <class T> T to_nearest(T a) { return canonical(std::rint(a)); }
template <class T> T to_zero(T a) { return canonical(std::trunc(a)); }
template <class T> T downwards(T a) { return canonical(std::floor(a)); }
template <class T> T upwards(T a) { return canonical(std::ceil(a)); }
template <class T> T clamped(T a, T low, T high) { return std::clamp(a, low, high); }
// clang-format on

// A NaN gives 0, except that a 64-bit source or result gives the top bit alone.
template <class To, class From>
To whole_number(From a) {
  using Limits = std::numeric_limits<To>;
  if (a != a) return sizeof(To) == 8 || sizeof(From) == 8 ? To(To(1) << (8 * sizeof(To) - 1)) : 0;
  return a <= From(Limits::min())   ? Limits::min()
         : a >= From(Limits::max()) ? Limits::max()
                                    : To(a);
}

template <class Format>
uint32_t narrow_pair(float high, float low) {
  return Format::narrow(high) << 16 | Format::narrow(low);
}

// From the nearest value, one step if that lies on the wrong side.
template <class Format>
uint32_t narrow_rounded(double x, uint32_t mode) {
  const float single = float(x);
  const float rest = std::isinf(single) ? 0 : (x > single) - (x < single);
  const uint32_t nearest = Format::narrow(round_to_odd(single, rest));
  const double got = Format::widen(nearest);
  const Rounding rounding = Rounding(mode);
  if (rounding == Rounding::Nearest || got == x || x != x) return nearest;
  const bool away = rounding == (x > 0 ? Rounding::Up : Rounding::Down);
  const bool went_away = std::fabs(got) > std::fabs(x);
  return nearest + away - went_away;
}

uint32_t to_tf32(float x, uint32_t mode) {
  const uint32_t bits = bit_cast<uint32_t>(x);
  const uint32_t bias[] = {0x1000, 0xFFF + (bits >> 13 & 1), 0};  // rna, rn, rz
  return (x != x ? 0x7FFFFFFF : bits + bias[mode]) & ~0x1FFFu;
}

// An infinity's neighbour is the largest finite value.
uint32_t finite_halves(uint32_t pair, uint32_t infinity) {
  const uint32_t low = (pair & 0x7FFF) == infinity, high = (pair >> 16 & 0x7FFF) == infinity;
  return pair - low - (high << 16);
}

// What may follow a conversion to halves.
Reg limit_halves(Lowering& to, Reg value, Type type) {
  if (to.take("relu")) value = relu(to, value, type);
  if (!to.take("satfinite")) return value;
  return to.apply(lanewise<finite_halves>(Flow::Halves),
                  {value, to.constant(is_bfloat(type) ? 0x7F80 : 0x7C00)});
}

Type widest_like(Type type) { return is_signed(type) ? Type::S64 : Type::U64; }
Type at_least_32_bits(Type type) {
  return bytes_of(type) == 8 ? type : is_signed(type) ? Type::S32 : Type::U32;
}

Reg clamp_integer(Lowering& to, Reg value, Type from, Type into) {
  const uint64_t high = low_bits(8 * bytes_of(into) - is_signed(into));
  const uint64_t low = is_signed(into) && is_signed(from) ? ~high : 0;
  const Op op = is_signed(from) ? lanewise<clamped<int64_t>>() : lanewise<clamped<uint64_t>>();
  const uint64_t limit = is_signed(from) ? std::min<uint64_t>(high, INT64_MAX) : high;
  value = to.apply(op, {resize(to, value, from, widest_like(from)), to.constant(low, RegKind::Wide),
                        to.constant(limit, RegKind::Wide)});
  return resize(to, value, Type::U64, into);
}

Reg round_to_whole(Lowering& to, Reg value, Type type, int rounding) {
  const Op singles[] = {fast<to_nearest<float>>(), fast<to_zero<float>>(),
                        lanewise<downwards<float>>(), lanewise<upwards<float>>()};
  const Op doubles[] = {lanewise<to_nearest<double>>(), lanewise<to_zero<double>>(),
                        lanewise<downwards<double>>(), lanewise<upwards<double>>()};
  return to.apply(type == Type::F64 ? doubles[rounding] : singles[rounding], {value});
}

Reg float_to_integer(Lowering& to, Reg value, Type from, Type into) {
  const Op op = by_word_type(into, [&](auto t) {
    using T = decltype(t);
    return from == Type::F64 ? lanewise<whole_number<T, double>>()
                             : lanewise<whole_number<T, float>>();
  });
  value = to.apply(op, {value});
  return bytes_of(into) < 4 ? clamp_integer(to, value, at_least_32_bits(into), into) : value;
}

Reg integer_to_float(Lowering& to, Reg value, Type from, Type into, Rounding rounding) {
  const Op op = by_word_type(from, [&](auto t) {
    using T = decltype(t);
    return into == Type::F64 ? lanewise<cast<double, T>>() : lanewise<cast<float, T>>();
  });
  const bool is_exact = into == Type::F64 && bytes_of(from) < 8;
  return apply_rounded(to, is_exact ? Rounding::Nearest : rounding, op,
                       {resize(to, value, from, at_least_32_bits(from))});
}

// `from` is f32 or f64.
Reg float_to_float(Lowering& to, Reg value, Type from, Type into, Rounding rounding) {
  if (from == into) return value;
  if (into == Type::F32)
    return apply_rounded(to, rounding, lanewise<cast<float, double>>(), {value});
  if (from == Type::F32 && is_half(into) && rounding == Rounding::Nearest) {
    return narrow_to_half(to, value, into);
  }
  if (from == Type::F32) value = to.apply(lanewise<cast<double, float>>(), {value});
  if (into == Type::F64) return value;
  return to.apply(
      is_bfloat(into) ? lanewise<narrow_rounded<Bfloat>>() : lanewise<narrow_rounded<Half>>(),
      {value, to.constant(uint32_t(rounding))});
}

void lower_pair(Lowering& to, Type into) {
  const Rounding rounding = Rounding(to.need_one({"rn", "rz"}));
  const Reg high = to.read(1, Type::F32), low = to.read(2, Type::F32);
  const Op nearest = is_bfloat(into) ? fast<narrow_pair<Bfloat>>(Flow::OnePerHalf)
                                     : fast<narrow_pair<Half>>(Flow::OnePerHalf);
  const Reg pair = rounding == Rounding::Nearest
                       ? to.apply(nearest, {high, low})
                       : pack(to,
                              {float_to_float(to, low, Type::F32, into, rounding),
                               float_to_float(to, high, Type::F32, into, rounding)},
                              2);
  to.result(into, limit_halves(to, pair, into));
}

void lower_cvt(Lowering& to) {
  if (to.take("pack")) return lower_cvt_pack(to);
  if (lower_fp8_conversion(to)) return;
  const Type into = to.take_type();
  Type from = to.take_type();
  if (from == Type::F32 && (into == Type::F16x2 || into == Type::BF16x2))
    return lower_pair(to, into);
  if (from == Type::F32 && into == Type::TF32) {
    const Reg mode = to.constant(to.need_one({"rna", "rn", "rz"}));
    return to.result(into, to.apply(lanewise<to_tf32>(), {to.read(1, from), mode}));
  }
  for (const Type type : {from, into}) {
    if (type == Type::F16x2 || type == Type::BF16x2 || type == Type::TF32 || type == Type::Pred)
      to.unsupported();
  }

  Reg value = to.read(1, from);
  const bool saturates = to.take("sat");
  if (is_integer(from) && is_integer(into)) {
    return to.result(
        into, saturates ? clamp_integer(to, value, from, into) : resize(to, value, from, into));
  }

  // Everything else passes through f32 or f64.
  const bool flushes = to.take("ftz");
  const int to_whole = is_integer(from) ? -1 : to.choose({"rni", "rzi", "rmi", "rpi"});
  const Rounding rounding = Rounding(to_whole < 0 ? std::max(to.choose(kRoundingNames), 0) : 0);
  if (is_integer(from)) {
    const Type through = into == Type::F32 ? Type::F32 : Type::F64;
    value = integer_to_float(to, value, from, through, rounding);
    from = through;
  } else if (is_half(from)) {
    value = widen_half(to, value, from);
    from = Type::F32;
  } else if (flushes && from == Type::F32) {
    value = flush_subnormals(to, value, from);
  }
  if (to_whole >= 0) value = round_to_whole(to, value, from, to_whole);
  if (is_integer(into)) {
    if (to_whole < 0) to.unsupported();
    return to.result(into, float_to_integer(to, value, from, into));
  }

  value = float_to_float(to, value, from, into, rounding);
  if (flushes && into == Type::F32) value = flush_subnormals(to, value, into);
  if (saturates) value = saturate(to, value, into);
  to.result(into, is_half(into) ? limit_halves(to, value, into) : value);
}

#if defined(__x86_64__)
// Half of the instructions of a kernel on fp16 may be this one.
__attribute__((target("avx2,f16c"))) void widen_by_f16c(Warp& warp, const Instruction& in,
                                                        Mask lanes) {
  using Words = int32_t __attribute__((vector_size(32)));
  using Shorts = int16_t __attribute__((vector_size(16)));
  const Words* const from = warp.values<Words>(in.src[0]);
  Words* const to = warp.values<Words>(lanes == kAllLanes ? in.dst[0] : kScratch);
#pragma GCC unroll 4
  for (int part = 0; part < kWarpSize / 8; ++part) {
    to[part] = Words(__builtin_ia32_vcvtph2ps256(__builtin_convertvector(from[part], Shorts)));
  }
  if (lanes != kAllLanes) commit(warp, in.dst[0], RegKind::Narrow, lanes);
}
#endif

Op half_widener() {
#if defined(__x86_64__)
  if (use_avx2()) return {widen_by_f16c, RegKind::Narrow, Flow::LowHalf};
#endif
  return lanewise<Half::widen>(Flow::LowHalf);
}

}  // namespace

// The result fills its register, extended according to its own sign.
Reg resize(Lowering& to, Reg value, Type from, Type into) {
  const auto apply = [&](Op op) { value = to.apply(op, {value}); };
  const auto extend_from = [&](Type type) {
    if (bytes_of(type) >= 4) return;
    if (!is_signed(type)) {
      value = to.apply(bitwise_and(RegKind::Narrow),
                       {value, to.constant(low_bits(8 * bytes_of(type)))});
    } else {
      apply(bytes_of(type) == 1 ? lanewise<cast<int32_t, int8_t>>(Flow::MovesOne)
                                : lanewise<cast<int32_t, int16_t>>(Flow::MovesOne));
    }
  };
  if (bytes_of(from) == 8 && bytes_of(into) < 8)
    apply(fast<cast<uint32_t, uint64_t>>(Flow::MovesOne));
  if (bytes_of(from) < bytes_of(into)) extend_from(from);
  extend_from(into);
  if (bytes_of(from) < 8 && bytes_of(into) == 8) {
    apply(is_signed(from) ? fast<cast<int64_t, int32_t>>(Flow::MovesOne)
                          : fast<cast<uint64_t, uint32_t>>(Flow::MovesOne));
  }
  return value;
}

Reg widen_half(Lowering& to, Reg value, Type type) {
  return to.apply(is_bfloat(type) ? fast<Bfloat::widen>(Flow::MovesOne) : half_widener(), {value});
}

Reg narrow_to_half(Lowering& to, Reg value, Type type) {
  return to.apply(is_bfloat(type) ? fast<Bfloat::narrow>() : fast<Half::narrow>(), {value});
}

Opcodes convert_opcodes() { return {{"cvt", lower_cvt}}; }

}  // namespace kernelproof::sim::ptx
