// Comparing and selecting.
#include "sim/machine/float_math.h"
#include "sim/ptx/isa/isa.h"
#include "sim/ptx/isa/lanewise.h"

namespace kernelproof::sim::ptx {
namespace {

// clang-format off
template <class T> bool equal(T a, T b) { return a == b; }
template <class T> bool unequal(T a, T b) { return a != b; }
template <class T> bool less(T a, T b) { return a < b; }
template <class T> bool at_most(T a, T b) { return a <= b; }
template <class T> bool apart(T a, T b) { return (a < b) | (b < a); }
template <class T> bool ordered(T a, T b) { return (a == a) & (b == b); }
template <class T> T select(T a, T b, bool first) { return first ? a : b; }
// clang-format on

// One bit for each class, in the order of kClasses below.
template <class T>
bool in_class(T a, uint32_t classes) {
  return classes >> __builtin_fpclassify(0, 1, 2, 3, 4, a) & 1;  // NaN, inf, normal, subnormal, 0
}

Reg compare_integers(Lowering& to, Type type, Reg a, Reg b) {
  enum { kEq, kNe, kLt, kLe, kGt, kGe };
  int how = to.need_one({"eq", "ne", "lt", "le", "gt", "ge", "lo", "ls", "hi", "hs"});
  if (how > kGe && is_signed(type)) to.unsupported();
  if (how > kGe) how -= 4;
  if (how >= kGt) std::swap(a, b), how -= 2;
  const Op op = by_integer_type(type, [&](auto t) {
    using T = decltype(t);
    using Bits = std::make_unsigned_t<T>;
    return how == kEq   ? fast<equal<Bits>>()
           : how == kNe ? fast<unequal<Bits>>()
           : how == kLt ? fast<less<T>>()
                        : fast<at_most<T>>();
  });
  return to.apply(op, {a, b});
}

// Each unordered comparison is the negation of the ordered one in the same place.
int take_float_comparison(Lowering& to) {
  return to.need_one({"eq", "ne", "lt", "le", "gt", "ge", "num",  //
                      "neu", "equ", "geu", "gtu", "leu", "ltu", "nan"});
}

Reg compare_floats(Lowering& to, Type type, int how, Reg a, Reg b) {
  const Op singles[] = {fast<equal<float>>(), lanewise<apart<float>>(), fast<less<float>>(),
                        fast<at_most<float>>(), lanewise<ordered<float>>()};
  const Op doubles[] = {lanewise<equal<double>>(), lanewise<apart<double>>(),
                        lanewise<less<double>>(), lanewise<at_most<double>>(),
                        lanewise<ordered<double>>()};
  int relation = how % 7;
  if (relation >= 4) std::swap(a, b), relation -= 2;
  const Reg holds = to.apply(type == Type::F64 ? doubles[relation] : singles[relation], {a, b});
  return how >= 7 ? to.apply(negate_predicate(), {holds}) : holds;
}

// Compares operands 1 and 2: one predicate, or one for each half of a pair.
std::vector<Reg> compare(Lowering& to, Type type) {
  if (type == Type::Pred || type == Type::TF32) to.unsupported();
  Reg a = to.read(1, type), b = to.read(2, type);
  if (is_integer(type)) return {compare_integers(to, type, a, b)};
  if (to.take("ftz")) a = flush_subnormals(to, a, type), b = flush_subnormals(to, b, type);
  const int how = take_float_comparison(to);
  if (!is_half(type)) return {compare_floats(to, type, how, a, b)};

  std::vector<Reg> results;
  for (uint32_t index = 0; index < bytes_of(type) / 2; ++index) {
    const auto half_of = [&](Reg pair) { return widen_half(to, unpack(to, pair, index, 2), type); };
    results.push_back(compare_floats(to, Type::F32, how, half_of(a), half_of(b)));
  }
  return results;
}

void combine_with_operand_3(Lowering& to, std::vector<Reg>& results) {
  const int how = to.choose({"and", "or", "xor"});
  if (how < 0) return;
  const Reg other = to.read(3, Type::Pred);
  for (Reg& result : results) result = to.apply(combine_predicates(how), {result, other});
}

void lower_setp(Lowering& to) {
  std::vector<Reg> results = compare(to, to.take_type());
  const Operand& destination = to.operand(0);
  const bool is_pair = destination.kind == Operand::Pair;
  if (is_pair && results.size() == 1) results.push_back(to.apply(negate_predicate(), {results[0]}));
  combine_with_operand_3(to, results);
  if (!is_pair) return to.result(Type::Pred, results[0]);

  // The guard may be one of the two, and must then be written last.
  const int last = to.statement.guard && to.statement.guard->name == destination.elements[1].name;
  to.write(destination.elements[!last], Type::Pred, results[!last]);
  to.write(destination.elements[last], Type::Pred, results[last]);
}

void lower_set(Lowering& to) {
  const Type into = to.take_type();
  if (kind_of(into) != RegKind::Narrow) to.unsupported();
  std::vector<Reg> results = compare(to, to.take_type());
  combine_with_operand_3(to, results);
  const uint32_t one = into == Type::F32 ? 0x3F800000
                       : is_bfloat(into) ? 0x3F80
                       : is_half(into)   ? 0x3C00
                                         : ~0u;
  for (Reg& result : results) {
    result = to.apply(select_of(RegKind::Narrow), {to.constant(one), to.constant(0), result});
  }
  to.result(into, pack(to, results, 2));
}

void select_by(Lowering& to, Type type, Reg condition) {
  if (type == Type::Pred) to.unsupported();
  to.result(type,
            to.apply(select_of(kind_of(type)), {to.read(1, type), to.read(2, type), condition}));
}

void lower_selp(Lowering& to) { select_by(to, to.take_type(), to.read(3, Type::Pred)); }

void lower_slct(Lowering& to) {
  const Type type = to.take_type(), by = to.take_type({Type::S32, Type::F32});
  Reg value = to.read(3, by);
  if (by == Type::F32 && to.take("ftz")) value = flush_subnormals(to, value, by);
  select_by(to, type,
            to.apply(by == Type::F32 ? fast<at_most<float>>() : fast<at_most<int32_t>>(),
                     {kZero, value}));
}

void lower_testp(Lowering& to) {
  constexpr uint32_t kClasses[] = {0b11100, 0b00010, 0b11110, 0b00001, 0b10100, 0b01000};
  const int test =
      to.need_one({"finite", "infinite", "number", "notanumber", "normal", "subnormal"});
  const Type type = to.take_type({Type::F32, Type::F64});
  const Op op = type == Type::F32 ? lanewise<in_class<float>>() : lanewise<in_class<double>>();
  to.result(Type::Pred, to.apply(op, {to.read(1, type), to.constant(kClasses[test])}));
}

}  // namespace

Op select_of(RegKind kind) {
  return by_kind(kind, [](auto t) { return fast<select<decltype(t)>>(Flow::MovesTwo); });
}

Opcodes compare_opcodes() {
  return {{"setp", lower_setp},
          {"set", lower_set},
          {"selp", lower_selp},
          {"slct", lower_slct},
          {"testp", lower_testp}};
}

}  // namespace kernelproof::sim::ptx
