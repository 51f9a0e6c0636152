// Vector comparisons. The mode has a bit for each outcome that satisfies one.
#include "sim/cdna/isa/lanewise.h"

namespace kernelproof::sim::cdna {
namespace {

enum Outcome : u32 { kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8 };

constexpr auto kCompare = [](auto a, auto b, u32 outcomes) {
  return ((a < b ? kLess : a == b ? kEqual : a > b ? kGreater : kUnordered) & outcomes) != 0;
};

// The classes, in the order of their bits: signalling and quiet NaN, then from -inf up to +inf.
template <class Bits, int mantissa_bits>
inline bool is_of_class(Bits bits, u32 classes) {
  constexpr Bits kMagnitude = Bits(~Bits{0}) >> 1, kSmallest = Bits{1} << mantissa_bits;
  constexpr Bits kInfinity = kMagnitude & ~(kSmallest - 1);
  const Bits magnitude = bits & kMagnitude;
  const u32 rank = (magnitude != 0) + (magnitude >= kSmallest) + (magnitude == kInfinity);
  const u32 number = bits > kMagnitude ? 5 - rank : 6 + rank;
  return classes >> (magnitude > kInfinity ? u32(magnitude >> (mantissa_bits - 1) & 1) : number) &
         1;
}

void add_both_forms(Ops& ops, const std::string& name, const Op& op) {
  ops.add("v_cmp_" + name, op);
  ops.add("v_cmpx_" + name, op, kUsesExec);
}

void add_relations(Ops& ops, const std::string& type, Op op) {
  const bool is_float = type[0] == 'f';
  if (!is_short(op.src[0])) op.flow = Flow::Opaque;
  for (const char* relation :
       {"f", "lt", "eq", "le", "gt", is_float ? "lg" : "ne", "ge", is_float ? "o" : "t", "u", "nge",
        "nlg", "ngt", "nle", "neq", "nlt", "tru"}) {
    if (is_float || op.mode < kUnordered) add_both_forms(ops, relation + ("_" + type), op);
    ++op.mode;
  }
}

}  // namespace

void add_comparison_ops(Ops& ops) {
  add_relations(ops, "f16", lanewise<bool(F16, F16, Mode)>(kCompare));
  add_relations(ops, "f32", fast<bool(float, float, Mode)>(kCompare));
  add_relations(ops, "f64", lanewise<bool(double, double, Mode)>(kCompare));
  add_relations(ops, "i16", lanewise<bool(i16, i16, Mode)>(kCompare));
  add_relations(ops, "u16", lanewise<bool(u16, u16, Mode)>(kCompare));
  add_relations(ops, "i32", fast<bool(i32, i32, Mode)>(kCompare));
  add_relations(ops, "u32", fast<bool(u32, u32, Mode)>(kCompare));
  add_relations(ops, "i64", fast<bool(i64, i64, Mode)>(kCompare));
  add_relations(ops, "u64", fast<bool(u64, u64, Mode)>(kCompare));

  add_both_forms(ops, "class_f16", lanewise<bool(Halves, u32)>([](u16 a, u32 b) {
                   return is_of_class<u16, 10>(a, b);
                 }));
  add_both_forms(ops, "class_f32",
                 fast<bool(u32, u32)>([](u32 a, u32 b) { return is_of_class<u32, 23>(a, b); }));
  add_both_forms(ops, "class_f64", lanewise<bool(double, u32)>([](double a, u32 b) {
                   return is_of_class<u64, 52>(bit_cast<u64>(a), b);
                 }));
}

}  // namespace kernelproof::sim::cdna
