// Logic, shifts and bit fields.
#include <algorithm>

#include "sim/ptx/isa/isa.h"
#include "sim/ptx/isa/lanewise.h"

namespace kernelproof::sim::ptx {
namespace {

// clang-format off
template <class T> constexpr uint32_t kBits = 8 * sizeof(T);
template <class T> T both(T a, T b) { return a & b; }
template <class T> T either(T a, T b) { return a | b; }
template <class T> T differing(T a, T b) { return a ^ b; }
template <class T> T inverted(T a) { return ~a; }
template <class T> T is_zero(T a) { return a == 0; }
template <class T> T shift_left(T a, uint32_t by) { return by < kBits<T> ? a << (by & (kBits<T> - 1)) : 0; }
template <class T> uint32_t count_ones(T a) { return __builtin_popcountll(a); }
template <class T> uint32_t leading_zeros(T a) { return a ? __builtin_clzll(a) - (64 - kBits<T>) : kBits<T>; }
// clang-format on

template <class T>
T shift_right(T a, uint32_t by) {
  const T shifted = a >> std::min(by, kBits<T> - 1);
  return std::is_signed_v<T> || by < kBits<T> ? shifted : 0;
}

template <class T>
T reversed(T a) {
  T result = 0;
  for (uint32_t bit = 0; bit < kBits<T>; ++bit) result = result << 1 | (a >> bit & 1);
  return result;
}

template <class T>
uint32_t highest_bit(T a, uint32_t as_shift) {
  const auto bits = std::make_unsigned_t<T>(std::is_signed_v<T> && a >> (kBits<T> - 1) ? ~a : a);
  if (!bits) return ~0u;
  return as_shift ? leading_zeros(bits) : kBits<T> - 1 - leading_zeros(bits);
}

template <class T>
T extract_field(T a, uint32_t position, uint32_t length) {
  position &= 0xFF, length &= 0xFF;
  if (length == 0) return 0;
  const uint64_t field = shift_right(a, position) & low_bits(length);
  const bool negative = std::is_signed_v<T> && shift_right(a, position + length - 1) & 1;
  return negative ? field | ~low_bits(length) : field;
}

template <class T>
T insert_field(T field, T into, uint32_t position, uint32_t length) {
  const T mask = shift_left<T>(low_bits(length & 0xFF), position & 0xFF);
  return (into & ~mask) | (shift_left(field, position & 0xFF) & mask);
}

uint32_t limited(uint32_t count, uint32_t wraps) {
  return wraps ? count & 31 : std::min(count, 32u);
}

uint32_t bit_mask(uint32_t position, uint32_t length, uint32_t wraps) {
  return low_bits(limited(length, wraps)) << limited(position, wraps);
}

template <class T>
T extend(T a, uint32_t length, uint32_t wraps) {
  return extract_field(a, 0, limited(length, wraps));
}

uint32_t funnel_left(uint32_t low, uint32_t high, uint32_t by, uint32_t wraps) {
  return (uint64_t{high} << 32 | low) << limited(by, wraps) >> 32;
}

uint32_t funnel_right(uint32_t low, uint32_t high, uint32_t by, uint32_t wraps) {
  return (uint64_t{high} << 32 | low) >> limited(by, wraps);
}

uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selector) {
  const auto pick = [&](int index) {
    const uint32_t choice = selector >> 4 * index;
    const uint32_t byte = (choice & 4 ? high : low) >> 8 * (choice & 3) & 0xFF;
    return (choice & 8 ? (byte >> 7) * 0xFF : byte) << 8 * index;
  };
  return pick(0) | pick(1) | pick(2) | pick(3);
}

uint32_t selector_of_mode(uint32_t choice, uint32_t mode) {
  constexpr uint16_t kSelectors[6][4] = {
      {0x3210, 0x4321, 0x5432, 0x6543}, {0x5670, 0x6701, 0x7012, 0x0123},   // f4e, b4e
      {0x0000, 0x1111, 0x2222, 0x3333}, {0x3210, 0x3211, 0x3222, 0x3333},   // rc8, ecl
      {0x0000, 0x1110, 0x2210, 0x3210}, {0x1010, 0x3232, 0x1010, 0x3232}};  // ecr, rc16
  return kSelectors[mode][choice & 3];
}

uint32_t look_up(uint32_t a, uint32_t b, uint32_t c, uint32_t table) {
  const auto choose = [](uint32_t by, uint32_t set, uint32_t clear) {
    return (by & set) | (~by & clear);
  };
  const auto pair = [&](int row) {
    return choose(c, -(table >> (row + 1) & 1), -(table >> row & 1));
  };
  return choose(a, choose(b, pair(6), pair(4)), choose(b, pair(2), pair(0)));
}

uint32_t nth_set_bit(uint32_t mask, uint32_t base, int32_t offset) {
  if (offset == 0) return base < 32 && mask >> base & 1 ? base : ~0u;
  const int step = offset > 0 ? 1 : -1;
  for (uint32_t bit = base; bit < 32; bit += step) {
    if (mask >> bit & 1 && (offset -= step) == 0) return bit;
  }
  return ~0u;
}

template <Mask (*function)(Mask, Mask)>
void on_predicates(Warp& warp, const Instruction& in, Mask lanes) {
  const Mask result = function(warp.predicate(in.src[0]), warp.predicate(in.src[1]));
  warp.predicate(in.dst[0]) = (warp.predicate(in.dst[0]) & ~lanes) | (result & lanes);
}

Mask not_first(Mask a, Mask) { return ~a; }

Type take_word_type(Lowering& to) { return to.take_type({Type::B32, Type::B64}); }
Type take_signed_or_not(Lowering& to) {
  return to.take_type({Type::U32, Type::U64, Type::S32, Type::S64});
}
Reg take_wrapping(Lowering& to) { return to.constant(to.need_one({"clamp", "wrap"})); }

void lower_logic(Lowering& to) {
  const Type type = to.take_type();
  const std::string_view name = to.statement.opcode;
  const size_t sources = name == "not" ? 1 : 2;
  if (type == Type::Pred) {
    const int which = name == "and" ? 0 : name == "or" ? 1 : 2;
    return to.simple(name == "not" ? negate_predicate() : combine_predicates(which), type, sources);
  }
  if (!is_integer(type)) to.unsupported();
  const Op op = by_kind(kind_of(type), [&](auto t) {
    using T = decltype(t);
    return name == "and"   ? bitwise_and(kind_of(type))
           : name == "or"  ? fast<either<T>>(Flow::MovesTwo)
           : name == "xor" ? fast<differing<T>>(Flow::SameBit)
                           : fast<inverted<T>>(Flow::SameBit);
  });
  to.simple(op, type, sources);
}

void lower_cnot(Lowering& to) {
  const Type type = to.take_type({Type::B16, Type::B32, Type::B64});
  const auto make = [](auto t) { return lanewise<is_zero<std::make_unsigned_t<decltype(t)>>>(); };
  to.simple(by_integer_type(type, make), type, 1);
}

void lower_shift(Lowering& to) {
  const Type type = to.take_type();
  if (!is_integer(type)) to.unsupported();
  const Op op = to.statement.opcode == "shl"
                    ? by_kind(kind_of(type),
                              [](auto t) { return fast<shift_left<decltype(t)>>(Flow::MovesOne); })
                    : by_integer_type(type, [](auto t) {
                        return fast<shift_right<decltype(t)>>(Flow::MovesOne);
                      });
  to.result(type, to.apply(op, {to.read(1, type), to.read(2, Type::U32)}));
}

void lower_count(Lowering& to) {
  const Type type = take_word_type(to);
  const std::string_view name = to.statement.opcode;
  const Op op = by_kind(kind_of(type), [&](auto t) {
    using T = decltype(t);
    return name == "popc"  ? fast<count_ones<T>>()
           : name == "clz" ? lanewise<leading_zeros<T>>()
                           : lanewise<reversed<T>>(Flow::MovesOne);
  });
  to.simple(op, type, 1);
}

void lower_bfind(Lowering& to) {
  const Type type = take_signed_or_not(to);
  const Op op = by_word_type(type, [](auto t) { return lanewise<highest_bit<decltype(t)>>(); });
  to.result(Type::U32, to.apply(op, {to.read(1, type), to.constant(to.take("shiftamt"))}));
}

void lower_bfe(Lowering& to) {
  const Type type = take_signed_or_not(to);
  const Op op = by_word_type(
      type, [](auto t) { return lanewise<extract_field<decltype(t)>>(Flow::MovesOne); });
  to.result(type, to.apply(op, {to.read(1, type), to.read(2, Type::U32), to.read(3, Type::U32)}));
}

void lower_bfi(Lowering& to) {
  const Type type = take_word_type(to);
  const Op op = by_kind(kind_of(type),
                        [](auto t) { return lanewise<insert_field<decltype(t)>>(Flow::MovesTwo); });
  to.result(type, to.apply(op, {to.read(1, type), to.read(2, type), to.read(3, Type::U32),
                                to.read(4, Type::U32)}));
}

void lower_bmsk(Lowering& to) {
  const Type type = to.take_type({Type::B32});
  to.result(type, to.apply(lanewise<bit_mask>(),
                           {to.read(1, type), to.read(2, type), take_wrapping(to)}));
}

void lower_szext(Lowering& to) {
  const Type type = to.take_type({Type::U32, Type::S32});
  const Op op = is_signed(type) ? lanewise<extend<int32_t>>(Flow::MovesOne)
                                : lanewise<extend<uint32_t>>(Flow::MovesOne);
  to.result(type, to.apply(op, {to.read(1, type), to.read(2, type), take_wrapping(to)}));
}

void lower_shf(Lowering& to) {
  const Type type = to.take_type({Type::B32});
  const Op op = to.need_one({"l", "r"}) ? lanewise<funnel_right>(Flow::MovesTwo)
                                        : lanewise<funnel_left>(Flow::MovesTwo);
  to.result(type, to.apply(op, {to.read(1, type), to.read(2, type), to.read(3, type),
                                take_wrapping(to)}));
}

void lower_prmt(Lowering& to) {
  const Type type = to.take_type({Type::B32});
  Reg selector = to.read(3, type);
  if (const int mode = to.choose({"f4e", "b4e", "rc8", "ecl", "ecr", "rc16"}); mode >= 0) {
    selector = to.apply(lanewise<selector_of_mode>(), {selector, to.constant(mode)});
  }
  to.result(type, to.apply(fast<permute_bytes>(Flow::MovesTwo),
                           {to.read(1, type), to.read(2, type), selector}));
}

void lower_lop3(Lowering& to) {
  const Type type = to.take_type({Type::B32});
  to.result(type,
            to.apply(fast<look_up>(Flow::SameBit), {to.read(1, type), to.read(2, type),
                                                    to.read(3, type), to.constant(to.integer(4))}));
}

void lower_fns(Lowering& to) { to.simple(lanewise<nth_set_bit>(), to.take_type({Type::B32}), 3); }

}  // namespace

Op bitwise_and(RegKind kind) {
  return by_kind(kind, [](auto t) { return fast<both<decltype(t)>>(Flow::MovesTwo); });
}

Op negate_predicate() { return {on_predicates<not_first>, RegKind::Predicate}; }

Op combine_predicates(int and_or_xor) {
  if (and_or_xor == 2) return {on_predicates<differing<Mask>>, RegKind::Predicate};
  return {and_or_xor ? on_predicates<either<Mask>> : on_predicates<both<Mask>>, RegKind::Predicate,
          Flow::MovesTwo};
}

Opcodes bit_opcodes() {
  return {
      {"and", lower_logic}, {"or", lower_logic},   {"xor", lower_logic},   {"not", lower_logic},
      {"cnot", lower_cnot}, {"shl", lower_shift},  {"shr", lower_shift},   {"popc", lower_count},
      {"clz", lower_count}, {"brev", lower_count}, {"bfind", lower_bfind}, {"bfe", lower_bfe},
      {"bfi", lower_bfi},   {"bmsk", lower_bmsk},  {"szext", lower_szext}, {"shf", lower_shf},
      {"prmt", lower_prmt}, {"lop3", lower_lop3},  {"fns", lower_fns}};
}

}  // namespace kernelproof::sim::ptx
