// Vector integer arithmetic and logic.
#include "sim/cdna/isa/bit_math.h"

namespace kernelproof::sim::cdna {
namespace {

inline u32 low_24(u32 a) { return a & 0xFFFFFF; }
inline i32 low_24(i32 a) { return i32(u32(a) << 8) >> 8; }

// Each byte of the selector picks a byte of a:b, one of four sign bits, or a constant.
inline u32 permute_bytes(u32 a, u32 b, u32 selectors) {
  u32 result = 0;
#pragma GCC unroll 4
  for (int shift = 0; shift < 32; shift += 8) {
    const u32 selector = selectors >> shift & 0xFF;
    const u32 byte = (selector & 4 ? a : b) >> (selector & 3) * 8;
    const u32 sign = -((selector & 2 ? a : b) >> (15 + (selector & 1) * 16) & 1);
    result |= ((selector < 8 ? byte : selector < 12 ? sign : -(selector > 12)) & 0xFF) << shift;
  }
  return result;
}

// The mode is the function's truth table.
inline u32 bit_function(u32 a, u32 b, u32 c, u32 table) {
  const auto row = [&](int index) { return -(table >> index & 1); };
  const auto pick = [](u32 by, u32 one, u32 zero) { return zero ^ ((zero ^ one) & by); };
  return pick(a, pick(b, pick(c, row(7), row(6)), pick(c, row(5), row(4))),
              pick(b, pick(c, row(3), row(2)), pick(c, row(1), row(0))));
}

template <class T, int bits>
void add_dot_product(Ops& ops, const std::string& name) {
  constexpr auto exact = [](T a, T b, T c) {
    i64 sum = c;
    for (int at = 0; at < 32; at += bits)
      sum += i64{bit_field(a, at, bits)} * bit_field(b, at, bits);
    return sum;
  };
  const std::string stem = "v_dot" + std::to_string(32 / bits);
  ops.add(stem + name, lanewise<T(T, T, T)>(exact));
  ops.add(stem + "c" + name, ops[stem + name], kAccumulates);
  ops.add(stem + name + " clamp",
          lanewise<T(T, T, T)>([exact](auto... x) { return saturate<T>(exact(x...)); }));
}

template <class T>
void add_extremes(Ops& ops, const std::string& type) {
  constexpr u32 kKeeps = sizeof(T) == 2 ? kKeepsHalf : 0u;
  const auto least = [](T a, T b) { return std::min(a, b); };
  const auto most = [](T a, T b) { return std::max(a, b); };
  if constexpr (sizeof(T) == 4) {
    ops.add("v_min_" + type, fast<T(T, T)>(least));
    ops.add("v_max_" + type, fast<T(T, T)>(most));
  } else {
    ops.add("v_min_" + type, lanewise<T(T, T)>(least));
    ops.add("v_max_" + type, lanewise<T(T, T)>(most));
  }
  ops.add("v_min3_" + type,
          lanewise<T(T, T, T)>([](T a, T b, T c) { return std::min(std::min(a, b), c); }), kKeeps);
  ops.add("v_max3_" + type,
          lanewise<T(T, T, T)>([](T a, T b, T c) { return std::max(std::max(a, b), c); }), kKeeps);
  ops.add("v_med3_" + type, lanewise<T(T, T, T)>([](T a, T b, T c) {
            return std::max(std::min(a, b), std::min(std::max(a, b), c));
          }),
          kKeeps);

  const u32 keeps = std::is_signed_v<T> ? kKeeps : 0;
  ops.add("v_add_" + type + " clamp",
          lanewise<T(T, T)>([](i64 a, i64 b) { return saturate<T>(a + b); }), keeps);
  ops.add("v_sub_" + type + " clamp",
          lanewise<T(T, T)>([](i64 a, i64 b) { return saturate<T>(a - b); }), keeps);
}

void add_sums(Ops& ops) {
  ops.add("v_add_u32,v_add_i32", fast<u32(u32, u32)>(kPlus));
  ops.add("v_sub_u32,v_sub_i32", fast<u32(u32, u32)>(kMinus));
  ops.add("v_subrev_u32", fast<u32(u32, u32)>(kMinusReversed));
  ops.add("v_add3_u32", fast<u32(u32, u32, u32)>([](u32 a, u32 b, u32 c) { return a + b + c; }));
  ops.add("v_add_u16", lanewise<u16(u16, u16)>(kPlus));
  ops.add("v_sub_u16", lanewise<u16(u16, u16)>(kMinus));
  ops.add("v_subrev_u16", lanewise<u16(u16, u16)>(kMinusReversed));
  ops.add("v_add_i16", ops["v_add_u16"], kKeepsHalf);
  ops.add("v_sub_i16", ops["v_sub_u16"], kKeepsHalf);

  using Carried = Flagged<u32>;
  ops.add("v_add_co_u32",
          fast<Carried(u32, u32)>([](u32 a, u32 b) { return Carried{a + b, a + b < a}; }));
  ops.add("v_sub_co_u32",
          lanewise<Carried(u32, u32)>([](u32 a, u32 b) { return Carried{a - b, a < b}; }));
  ops.add("v_subrev_co_u32",
          lanewise<Carried(u32, u32)>([](u32 a, u32 b) { return Carried{b - a, b < a}; }));
  ops.add("v_addc_co_u32",
          fast<Carried(u32, u32, Flag)>([](auto... x) { return add_with_carry(x...); }));
  ops.add("v_subb_co_u32",
          lanewise<Carried(u32, u32, Flag)>([](auto... x) { return subtract_with_borrow(x...); }));
  ops.add("v_subbrev_co_u32", lanewise<Carried(u32, u32, Flag)>([](u32 a, u32 b, u32 c) {
            return subtract_with_borrow(b, a, c);
          }));

  ops.add("v_sad_u32", lanewise<u32(u32, u32, u32)>(
                           [](u32 a, u32 b, u32 c) { return (a > b ? a - b : b - a) + c; }));
  const auto distances = [](int bits, u32 a, u32 b, u32 sum) {
    for (int at = 0; at < 32; at += bits)
      sum += std::abs(i32(field(a, at, bits) - field(b, at, bits)));
    return sum;
  };
  ops.add("v_sad_u8", lanewise<u32(u32, u32, u32)>([=](auto... x) { return distances(8, x...); }));
  ops.add("v_sad_u16",
          lanewise<u32(u32, u32, u32)>([=](auto... x) { return distances(16, x...); }));
}

void add_products(Ops& ops) {
  const auto short_product = [](auto a, auto b) { return low_24(a) * low_24(b); };
  const auto short_high = [](auto a, auto b) { return i64{low_24(a)} * low_24(b) >> 32; };
  const auto short_mad = [](auto a, auto b, auto c) { return low_24(a) * low_24(b) + c; };
  const auto mad = [](u32 a, u32 b, u32 c) { return a * b + c; };
  ops.add("v_mul_lo_u32", fast<u32(u32, u32)>(kTimes));
  ops.add("v_mul_hi_u32", fast<u32(u32, u32)>([](u32 a, u32 b) { return u64{a} * b >> 32; }));
  ops.add("v_mul_hi_i32", lanewise<i32(i32, i32)>(kHighProduct));
  ops.add("v_mul_u32_u24", fast<u32(u32, u32)>(short_product));
  ops.add("v_mul_i32_i24", lanewise<i32(i32, i32)>(short_product));
  ops.add("v_mul_hi_u32_u24", lanewise<u32(u32, u32)>(short_high));
  ops.add("v_mul_hi_i32_i24", lanewise<i32(i32, i32)>(short_high));
  ops.add("v_mad_u32_u24", fast<u32(u32, u32, u32)>(short_mad));
  ops.add("v_mad_i32_i24", lanewise<i32(i32, i32, i32)>(short_mad));
  ops.add("v_mul_lo_u16", lanewise<u16(u16, u16)>(kTimes));
  ops.add("v_mad_legacy_u16,v_mad_legacy_i16", lanewise<u16(u16, u16, u16)>(mad));
  ops.add("v_mad_u16,v_mad_i16", ops["v_mad_legacy_u16"], kKeepsHalf);
  ops.add("v_mad_u32_u16", lanewise<u32(u16, u16, u32)>(mad));
  ops.add("v_mad_i32_i16", lanewise<u32(i16, i16, u32)>(mad));
  ops.add("v_mad_u64_u32", fast<Flagged<u64>(u32, u32, u64)>([](u32 a, u32 b, u64 c) {
            const u64 sum = u64{a} * b + c;
            return Flagged<u64>{sum, sum < c};
          }));
  // The flag is bit 64 of the exact sum.
  ops.add("v_mad_i64_i32", fast<Flagged<i64>(i32, i32, i64)>([](i32 a, i32 b, i64 c) {
            const i64 product = i64{a} * b, sum = product + c;
            return Flagged<i64>{sum, ((product & c) | ((product ^ c) & sum)) < 0};
          }));
  add_dot_product<i32, 16>(ops, "_i32_i16");
  add_dot_product<u32, 16>(ops, "_u32_u16");
  add_dot_product<i32, 8>(ops, "_i32_i8");
  add_dot_product<u32, 8>(ops, "_u32_u8");
  add_dot_product<i32, 4>(ops, "_i32_i4");
  add_dot_product<u32, 4>(ops, "_u32_u4");
}

void add_shifts(Ops& ops) {
  const auto left = [](auto count, auto a) { return a << (count & (kBits<decltype(a)> - 1)); };
  const auto right = [](auto count, auto a) { return a >> (count & (kBits<decltype(a)> - 1)); };
  const auto extract = [](auto a, u32 b, u32 c) { return bit_field(a, b & 31, c & 31); };
  using Three = u32(u32, u32, u32);
  ops.add("v_lshlrev_b16", lanewise<u16(u16, u16)>(left));
  ops.add("v_lshrrev_b16", lanewise<u16(u16, u16)>(right));
  ops.add("v_ashrrev_i16", lanewise<i16(u16, i16)>(right));
  ops.add("v_lshlrev_b32", fast<u32(u32, u32)>(left));
  ops.add("v_lshrrev_b32", fast<u32(u32, u32)>(right));
  ops.add("v_ashrrev_i32", fast<i32(u32, i32)>(right));
  ops.add("v_lshlrev_b64", fast<u64(u32, u64)>(left));
  ops.add("v_lshrrev_b64", lanewise<u64(u32, u64)>(right));
  ops.add("v_ashrrev_i64", lanewise<i64(u32, i64)>(right));
  ops.add("v_lshl_add_u64",
          fast<u64(u64, u32, u64)>([](u64 a, u32 b, u64 c) { return (a << (b & 7)) + c; }));
  ops.add("v_lshl_add_u32", fast<Three>([](u32 a, u32 b, u32 c) { return (a << (b & 31)) + c; }));
  ops.add("v_add_lshl_u32", fast<Three>([](u32 a, u32 b, u32 c) { return (a + b) << (c & 31); }));
  ops.add("v_lshl_or_b32", fast<Three>([](u32 a, u32 b, u32 c) { return a << (b & 31) | c; }));
  ops.add("v_alignbit_b32",
          fast<Three>([](u32 a, u32 b, u32 c) { return a << 1 << (~c & 31) | b >> (c & 31); }));
  ops.add("v_alignbyte_b32",
          lanewise<Three>([](u64 a, u32 b, u32 c) { return (a << 32 | b) >> 8 * (c & 3); }));
  ops.add("v_bfe_u32",
          fast<Three>([](u32 a, u32 b, u32 c) { return a >> (b & 31) & ~(~0u << (c & 31)); }));
  ops.add("v_bfe_i32", lanewise<i32(i32, u32, u32)>(extract));
  ops.add("v_bfm_b32",
          lanewise<u32(u32, u32)>([](u32 a, u32 b) { return low_bits(a & 31) << (b & 31); }));
  ops.add("v_perm_b32", fast<Three>([](auto... x) { return permute_bytes(x...); }));

  const auto narrowed = [](auto byte) {
    return lanewise<u16(i32, i32, u32)>([](i32 a, i32 b, u32 c) {
      using Byte = decltype(byte);
      return uint8_t(saturate<Byte>(a >> (c & 31))) | uint8_t(saturate<Byte>(b >> (c & 31))) << 8;
    });
  };
  ops.add("v_ashr_pk_i8_i32", narrowed(int8_t{}), kKeepsHalf);
  ops.add("v_ashr_pk_u8_i32", narrowed(uint8_t{}), kKeepsHalf);
}

void add_bitwise(Ops& ops) {
  using Two = u32(u32, u32);
  using Three = u32(u32, u32, u32);
  ops.add("v_mov_b32,v_accvgpr_read_b32,v_accvgpr_write_b32,v_accvgpr_mov_b32",
          fast<u32(u32)>(kSame));
  ops.add("v_mov_b64", fast<u64(u64)>(kSame));
  ops.add("v_cndmask_b32",
          fast<u32(u32, u32, Flag)>([](u32 a, u32 b, u32 c) { return a ^ ((a ^ b) & c); }));
  ops.add("v_not_b32", lanewise<u32(u32)>([](u32 a) { return ~a; }));
  ops.add("v_and_b32", fast<Two>([](u32 a, u32 b) { return a & b; }));
  ops.add("v_or_b32", fast<Two>([](u32 a, u32 b) { return a | b; }));
  ops.add("v_xor_b32", fast<Two>([](u32 a, u32 b) { return a ^ b; }));
  ops.add("v_xnor_b32", lanewise<Two>([](u32 a, u32 b) { return ~(a ^ b); }));
  ops.add("v_and_or_b32", fast<Three>([](u32 a, u32 b, u32 c) { return (a & b) | c; }));
  ops.add("v_or3_b32", lanewise<Three>([](u32 a, u32 b, u32 c) { return a | b | c; }));
  ops.add("v_xad_u32", lanewise<Three>([](u32 a, u32 b, u32 c) { return (a ^ b) + c; }));
  ops.add("v_bfi_b32", lanewise<Three>([](u32 a, u32 b, u32 c) { return (a & b) | (~a & c); }));
  const auto by_table = [](auto... x) { return bit_function(x...); };
  ops.add("v_bitop3_b32", fast<u32(u32, u32, u32, Mode)>(by_table));
  ops.add("v_bitop3_b16", lanewise<u16(u16, u16, u16, Mode)>(by_table), kKeepsHalf);

  ops.add("v_bfrev_b32", lanewise<u32(u32)>([](u32 a) { return reversed_bits(a); }));
  ops.add("v_ffbh_u32", lanewise<i32(u32)>([](u32 a) { return zeros_above(a); }));
  ops.add("v_ffbh_i32", lanewise<i32(i32)>([](i32 a) { return sign_bits(a); }));
  ops.add("v_ffbl_b32", lanewise<i32(u32)>([](u32 a) { return lowest_one(a); }));
  ops.add("v_bcnt_u32_b32", lanewise<Two>([](u32 a, u32 b) { return lane_count(a) + b; }));
  ops.add("v_mbcnt_lo_u32_b32", fast<u32(u32, u32, Lane)>([](u32 a, u32 b, u32 lane) {
            return lane_count(a & low_bits(lane)) + b;
          }));
  ops.add("v_mbcnt_hi_u32_b32", fast<u32(u32, u32, Lane)>([](u32 a, u32 b, u32 lane) {
            return lane_count(a & low_bits(lane) >> 32) + b;
          }));
}

}  // namespace

void add_integer_ops(Ops& ops) {
  add_extremes<i32>(ops, "i32");
  add_extremes<u32>(ops, "u32");
  add_extremes<i16>(ops, "i16");
  add_extremes<u16>(ops, "u16");
  add_sums(ops);
  add_products(ops);
  add_shifts(ops);
  add_bitwise(ops);
}

}  // namespace kernelproof::sim::cdna
