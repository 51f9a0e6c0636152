// Integer arithmetic.
#include <algorithm>

#include "sim/ptx/isa/isa.h"
#include "sim/ptx/isa/lanewise.h"

namespace kernelproof::sim::ptx {
namespace {

__extension__ using Int128 = __int128;
__extension__ using Uint128 = unsigned __int128;

template <class T>
using Doubled =
    std::conditional_t<std::is_signed_v<T>,
                       std::conditional_t<sizeof(T) == 2, int32_t,
                                          std::conditional_t<sizeof(T) == 4, int64_t, Int128>>,
                       std::conditional_t<sizeof(T) == 2, uint32_t,
                                          std::conditional_t<sizeof(T) == 4, uint64_t, Uint128>>>;

// clang-format off
template <class T> T add(T a, T b) { return a + b; }
template <class T> T subtract(T a, T b) { return a - b; }
template <class T> T negate(T a) { return -a; }
template <class T> T multiply(T a, T b) { return a * b; }
template <class T> T multiply_add(T a, T b, T c) { return a * b + c; }
template <class T> Doubled<T> multiply_wide(T a, T b) { return Doubled<T>(a) * b; }
template <class T> T multiply_high(T a, T b) { return multiply_wide(a, b) >> 8 * sizeof(T); }
template <class T> T minimum(T a, T b) { return a < b ? a : b; }
template <class T> T maximum(T a, T b) { return a < b ? b : a; }
template <class T> T magnitude(T a) { return a < 0 ? -std::make_unsigned_t<T>(a) : a; }
template <class T> T distance(T a, T b) { return a < b ? uint64_t(b) - a : uint64_t(a) - b; }
template <class T> T carry_of(T a, T b, T carry) { return (Uint128(a) + b + carry) >> 8 * sizeof(T); }
template <class T> T borrow_of(T a, T b, T borrow) { return Uint128(b) + borrow > a; }
// clang-format on

// Division by zero is unspecified, and must not trap.
template <class T>
T divide(T a, T b) {
  if (b == 0) return T(-1);
  return std::is_signed_v<T> && b == T(-1) ? T(-uint64_t(a)) : T(a / b);
}

template <class T>
T remainder(T a, T b) {
  return b == 0 ? T(-1) : T(uint64_t(a) - uint64_t(divide(a, b)) * uint64_t(b));
}

int32_t clamp_to_int(int64_t value) { return std::clamp<int64_t>(value, INT32_MIN, INT32_MAX); }
int32_t add_saturating(int32_t a, int32_t b) { return clamp_to_int(int64_t{a} + b); }
int32_t subtract_saturating(int32_t a, int32_t b) { return clamp_to_int(int64_t{a} - b); }

// Element `index` of those packed in a word.
int64_t field(uint32_t word, int index, int bits, bool is_signed) {
  const uint32_t top = word << (32 - bits * (index + 1));
  return is_signed ? int64_t{int32_t(top) >> (32 - bits)} : int64_t{top >> (32 - bits)};
}

enum : uint32_t { kSignedA = 1, kSignedB = 2, kHigh = 4, kHalves = 8 };

uint32_t multiply_24(uint32_t a, uint32_t b, uint32_t how) {
  return field(a, 0, 24, how & kSignedA) * field(b, 0, 24, how & kSignedA) >>
         (how & kHigh ? 16 : 0);
}

uint32_t dot_product(uint32_t a, uint32_t b, uint32_t sum, uint32_t how) {
  const int bits = how & kHalves ? 16 : 8;
  for (int index = 0; index < 32 / bits; ++index) {
    sum += field(a, index, bits, how & kSignedA) *
           field(b, index + (how & kHigh ? 2 : 0), 8, how & kSignedB);
  }
  return sum;
}

Op subtract_integers(RegKind kind) {
  return by_kind(kind, [](auto t) { return fast<subtract<decltype(t)>>(); });
}

// The sum or difference, with the carry flag read and written as the opcode and `.cc` say.
Reg add_with_carry(Lowering& to, Type type, Reg a, Reg b, bool subtracts) {
  const RegKind kind = kind_of(type);
  const Op op = subtracts ? subtract_integers(kind) : add_integers(kind);
  const bool reads = to.statement.opcode.back() == 'c', writes = to.take("cc");
  if (!reads && !writes) return to.apply(op, {a, b});
  if (bytes_of(type) < 4) to.unsupported();

  const Reg flag = to.builder.carry_flag();
  const Reg carry = reads ? resize(to, flag, Type::U32, type) : to.constant(0, kind);
  const Reg result = to.apply(op, {to.apply(op, {a, b}), carry});
  if (writes) {
    const Op out = by_kind(kind, [&](auto t) {
      return subtracts ? lanewise<borrow_of<decltype(t)>>() : lanewise<carry_of<decltype(t)>>();
    });
    to.assign(flag, resize(to, to.apply(out, {a, b, carry}), type, Type::U32));
  }
  return result;
}

void lower_add(Lowering& to, Type type, bool subtracts) {
  if (type == Type::S32 && to.take("sat")) {
    return to.simple(subtracts ? lanewise<subtract_saturating>() : lanewise<add_saturating>(), type,
                     2);
  }
  const Reg a = to.read(1, type), b = to.read(2, type);
  to.result(type, add_with_carry(to, type, a, b, subtracts));
}

Op wide_product(Type type) {
  switch (type) {
    case Type::U16: return lanewise<multiply_wide<uint16_t>>();
    case Type::S16: return lanewise<multiply_wide<int16_t>>();
    case Type::U32: return fast<multiply_wide<uint32_t>>();
    case Type::S32: return fast<multiply_wide<int32_t>>();
    default: return {};
  }
}

void lower_multiply(Lowering& to, Type type, bool accumulates) {
  enum { kLow, kUpper, kWide };
  const int part = to.need_one({"lo", "hi", "wide"});
  const bool is_24 = to.statement.opcode.back() == '4';
  const bool plain = to.statement.opcode == "mad" && to.statement.modifiers.size() == 2;
  if (part == kLow && plain) {
    return to.simple(
        by_kind(kind_of(type), [](auto t) { return fast<multiply_add<decltype(t)>>(); }), type, 3);
  }

  const Reg a = to.read(1, type), b = to.read(2, type);
  Reg product;
  if (is_24) {
    if (part == kWide || bytes_of(type) != 4) to.unsupported();
    const Reg how = to.constant(is_signed(type) * kSignedA | (part == kUpper) * kHigh);
    product = to.apply(lanewise<multiply_24>(), {a, b, how});
  } else if (part == kLow) {
    product = to.apply(by_kind(kind_of(type), [](auto t) { return fast<multiply<decltype(t)>>(); }),
                       {a, b});
  } else if (part == kUpper) {
    product = to.apply(
        by_integer_type(type, [](auto t) { return lanewise<multiply_high<decltype(t)>>(); }),
        {a, b});
  } else {
    product = to.apply(wide_product(type), {a, b});
    type = Type(int(type) + 1);
  }
  if (accumulates) product = add_with_carry(to, type, product, to.read(3, type), false);
  to.result(type, product);
}

void lower_dot_product(Lowering& to, Type type) {
  if (bytes_of(type) != 4) to.unsupported();
  uint32_t how =
      is_signed(type) * kSignedA | is_signed(to.take_type({Type::U32, Type::S32})) * kSignedB;
  if (to.statement.opcode == "dp2a") how |= kHalves | to.need_one({"lo", "hi"}) * kHigh;
  to.result(type, to.apply(lanewise<dot_product>(), {to.read(1, type), to.read(2, type),
                                                     to.read(3, type), to.constant(how)}));
}

Op binary_named(std::string_view name, Type type) {
  return by_integer_type(type, [&](auto t) {
    using T = decltype(t);
    if (name == "div") return lanewise<divide<T>>();
    if (name == "rem") return lanewise<remainder<T>>();
    if (name == "sad") return lanewise<distance<T>>();
    if constexpr (sizeof(T) == 4) {
      return name == "min" ? fast<minimum<T>>() : name == "max" ? fast<maximum<T>>() : Op{};
    } else {
      return name == "min" ? lanewise<minimum<T>>() : name == "max" ? lanewise<maximum<T>>() : Op{};
    }
  });
}

}  // namespace

Op add_integers(RegKind kind) {
  return by_kind(kind, [](auto t) { return fast<add<decltype(t)>>(); });
}

void lower_integer_arithmetic(Lowering& to, Type type) {
  const std::string_view name = to.statement.opcode, stem = name.substr(0, 3);
  if (stem == "add" || stem == "sub") return lower_add(to, type, stem == "sub");
  if (stem == "mul" || stem == "mad") return lower_multiply(to, type, stem == "mad");
  if (name == "dp4a" || name == "dp2a") return lower_dot_product(to, type);
  if (name == "neg") {
    return to.simple(by_kind(kind_of(type), [](auto t) { return fast<negate<decltype(t)>>(); }),
                     type, 1);
  }
  if (name == "abs" && is_signed(type)) {
    const auto make = [](auto t) { return lanewise<magnitude<std::make_signed_t<decltype(t)>>>(); };
    return to.simple(by_integer_type(type, make), type, 1);
  }
  if (name != "sad") return to.simple(binary_named(name, type), type, 2);
  const Reg difference = to.apply(binary_named(name, type), {to.read(1, type), to.read(2, type)});
  to.result(type, to.apply(add_integers(kind_of(type)), {difference, to.read(3, type)}));
}

}  // namespace kernelproof::sim::ptx
