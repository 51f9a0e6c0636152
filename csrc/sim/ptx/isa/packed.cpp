// Integers packed two or four to a word: the SIMD video instructions, and cvt.pack.
#include <algorithm>

#include "sim/ptx/isa/isa.h"
#include "sim/ptx/isa/lanewise.h"

namespace kernelproof::sim::ptx {
namespace {

enum PackedOperation { kSum, kDifference, kAverage, kDistance, kLeast, kGreatest, kCompare };

// Travels in a register.
struct Packing {
  uint32_t bits : 8, operation : 4;
  uint32_t relations : 3;  // which of less, equal and greater make a comparison true
  uint32_t signed_d : 1, signed_a : 1, signed_b : 1, saturates : 1, accumulates : 1;
};

int32_t saturate_to(int32_t value, uint32_t bits, bool is_signed) {
  const int32_t high = low_bits(bits - is_signed);
  return std::clamp(value, is_signed ? ~high : 0, high);
}

int32_t combine_packed(int32_t a, int32_t b, Packing how) {
  switch (how.operation) {
    case kSum: return a + b;
    case kDifference: return a - b;
    case kAverage: return (a + b + (a + b >= 0)) >> 1;
    case kDistance: return std::abs(a - b);
    case kLeast: return std::min(a, b);
    case kGreatest: return std::max(a, b);
    default: return how.relations >> (a < b ? 0 : a == b ? 1 : 2) & 1;
  }
}

uint32_t on_elements(uint32_t a, uint32_t b, uint32_t c, uint32_t packing) {
  const Packing how = bit_cast<Packing>(packing);
  uint32_t result = how.accumulates ? c : 0;
  for (uint32_t at = 0; at < 32; at += how.bits) {
    const auto element = [&](uint32_t word, bool is_signed) {
      const uint32_t top = word << (32 - how.bits - at);
      return is_signed ? int32_t(top) >> (32 - how.bits) : int32_t(top >> (32 - how.bits));
    };
    int32_t value = combine_packed(element(a, how.signed_a), element(b, how.signed_b), how);
    if (how.saturates) value = saturate_to(value, how.bits, how.signed_d);
    result += how.accumulates ? value : (value & low_bits(how.bits)) << at;
  }
  return result;
}

constexpr std::string_view kPackedOpcodes[][2] = {
    {"vadd2", "vadd4"}, {"vsub2", "vsub4"}, {"vavrg2", "vavrg4"}, {"vabsdiff2", "vabsdiff4"},
    {"vmin2", "vmin4"}, {"vmax2", "vmax4"}, {"vset2", "vset4"}};

void lower_packed(Lowering& to) {
  const bool of_bytes = to.statement.opcode.back() == '4';
  const auto take_sign = [&] { return is_signed(to.take_type({Type::U32, Type::S32})); };
  Packing how{};
  how.bits = of_bytes ? 8 : 16;
  while (kPackedOpcodes[how.operation][of_bytes] != to.statement.opcode) ++how.operation;
  if (how.operation == kCompare) {
    how.relations = 1 + to.need_one({"lt", "eq", "le", "gt", "ne", "ge"});
  } else {
    how.signed_d = take_sign();
    how.saturates = to.take("sat");
  }
  how.signed_a = take_sign();
  how.signed_b = take_sign();
  how.accumulates = to.take("add");
  const Reg a = to.read(1, Type::B32), b = to.read(2, Type::B32), c = to.read(3, Type::B32);
  // Without `.add` nothing of c remains, and compilers pass a register that was never written.
  to.result(Type::B32, to.apply(lanewise<on_elements>(), {a, b, how.accumulates ? c : kZero,
                                                          to.constant(bit_cast<uint32_t>(how))}));
}

uint32_t pack_saturated(int32_t a, int32_t b, uint32_t c, uint32_t packing) {
  const Packing how = bit_cast<Packing>(packing);
  const auto field = [&](int32_t x) {
    return saturate_to(x, how.bits, how.signed_d) & low_bits(how.bits);
  };
  return (uint64_t{c} << how.bits | field(a)) << how.bits | field(b);
}

}  // namespace

void lower_cvt_pack(Lowering& to) {
  to.need("sat");
  const int type = to.need_one({"u2", "s2", "u4", "s4", "u8", "s8", "u16", "s16"});
  to.need("s32");
  Packing how{};
  how.bits = 2 << type / 2;
  how.signed_d = type % 2;
  const Reg rest = how.bits < 16 ? to.read(3, to.take_type({Type::B32})) : kZero;
  to.result(Type::B32,
            to.apply(lanewise<pack_saturated>(), {to.read(1, Type::S32), to.read(2, Type::S32),
                                                  rest, to.constant(bit_cast<uint32_t>(how))}));
}

Opcodes packed_opcodes() {
  Opcodes opcodes;
  for (const auto& names : kPackedOpcodes) opcodes[names[0]] = opcodes[names[1]] = lower_packed;
  return opcodes;
}

}  // namespace kernelproof::sim::ptx
