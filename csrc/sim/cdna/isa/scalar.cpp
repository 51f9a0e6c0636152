// Scalar arithmetic.
#include "sim/cdna/isa/bit_math.h"

namespace kernelproof::sim::cdna {
namespace {

// In a signature, Flag is SCC; so is the flag of a result.
template <class Signature, class Function>
struct Scalar;

template <class R, class... Arguments, class Function>
struct Scalar<R(Arguments...), Function> {
  template <class T>
  static auto read(const Wave& wave, const Operand& operand) {
    if constexpr (std::is_same_v<T, Flag>) {
      return *wave.words(kScc);
    } else {
      return T(wave.scalar(operand));
    }
  }

  template <size_t... index>
  static void run_on(Wave& wave, const Instruction& in, std::index_sequence<index...>) {
    const auto result = (*kept_function<Function>)(read<Arguments>(wave, in.src[index])...);
    if constexpr (std::is_same_v<R, bool>) {
      *wave.words(kScc) = result;
    } else if constexpr (Result<R>::kFlags) {
      wave.set_scalar(in.dst, result.value);
      *wave.words(kScc) = result.flag;
    } else {
      wave.set_scalar(in.dst, R(result));
    }
  }
  static void run(Wave& wave, const Instruction& in) {
    run_on(wave, in, std::index_sequence_for<Arguments...>());
  }

  static Op op() {
    constexpr bool reads_scc = (std::is_same_v<Arguments, Flag> || ...);
    return {run,
            nullptr,
            Result<R>::kType,
            {(std::is_same_v<Arguments, Flag> ? Type::None : type_of<Arguments>())...},
            (reads_scc ? kReadsScc : 0u) | (Result<R>::kFlags ? kWritesScc : 0u)};
  }
};

template <class Signature, class Function>
Op scalar(Function function) {
  kept_function<Function>.emplace(function);
  return Scalar<Signature, Function>::op();
}

// SCC says whether the result is not zero.
template <class R, class... Arguments, class Function>
Op tested(Function function) {
  return scalar<Flagged<R>(Arguments...)>([function](auto... values) {
    const R result = function(values...);
    return Flagged<R>{result, result != 0};
  });
}

// The destination gets the old mask, or the new one.
template <class Function, bool saves>
void run_on_exec(Wave& wave, const Instruction& in) {
  const LaneMask before = wave.exec();
  const LaneMask after = (*kept_function<Function>)(wave.scalar(in.src[0]), before);
  wave.set_scalar(in.dst, saves ? before : after);
  wave.set_pair(kExec, after);
  *wave.words(kScc) = after != 0;
}

template <bool saves, class Function>
Op on_exec(Function function) {
  kept_function<Function>.emplace(function);
  return {run_on_exec<Function, saves>, nullptr, Type::B64, {Type::B64}, kUsesExec | kWritesScc};
}

template <class Function>
void add_logic(Ops& ops, const std::string& name, Function function) {
  ops.add("s_" + name + "_b32", tested<u32, u32, u32>(function));
  ops.add("s_" + name + "_b64", tested<u64, u64, u64>(function));
  ops.add("s_" + name + "_saveexec_b64", on_exec<true>(function));
}

template <class T>
void add_sized(Ops& ops) {
  using Signed = std::make_signed_t<T>;
  constexpr u32 kLast = kBits<T> - 1;
  const auto add = [&](const char* stem, const Op& op, uint32_t traits = 0) {
    ops.add(stem + std::to_string(kBits<T>), op, traits);
  };
  const auto extract = [](auto a, u32 b) { return bit_field(a, b & kLast, field(b, 16, 7)); };
  const auto choose = [](T a, T b, u32 scc) { return scc ? a : b; };
  add("s_mov_b", scalar<T(T)>(kSame));
  add("s_cselect_b", scalar<T(T, T, Flag)>(choose));
  add("s_cmov_b", scalar<T(T, T, Flag)>(choose), kAccumulates);
  add("s_not_b", tested<T, T>([](T a) { return ~a; }));
  add("s_lshl_b", tested<T, T, u32>([](T a, u32 b) { return a << (b & kLast); }));
  add("s_lshr_b", tested<T, T, u32>([](T a, u32 b) { return a >> (b & kLast); }));
  add("s_ashr_i", tested<T, Signed, u32>([](Signed a, u32 b) { return a >> (b & kLast); }));
  add("s_bfm_b",
      scalar<T(u32, u32)>([](u32 a, u32 b) { return low_bits(a & kLast) << (b & kLast); }));
  add("s_bfe_u", tested<T, T, u32>(extract));
  add("s_bfe_i", tested<T, Signed, u32>(extract));
  add("s_brev_b", scalar<T(T)>([](T a) { return reversed_bits(a); }));
  add("s_bcnt0_i32_b", tested<u32, T>([](T a) { return lane_count(T(~a)); }));
  add("s_bcnt1_i32_b", tested<u32, T>([](T a) { return lane_count(a); }));
  add("s_ff0_i32_b", scalar<i32(T)>([](T a) { return lowest_one(T(~a)); }));
  add("s_ff1_i32_b", scalar<i32(T)>([](T a) { return lowest_one(a); }));
  add("s_flbit_i32_b", scalar<i32(T)>([](T a) { return zeros_above(a); }));
  add("s_bitset0_b", scalar<T(u32, T)>([](u32 a, T d) { return d & ~(T{1} << (a & kLast)); }),
      kAccumulates);
  add("s_bitset1_b", scalar<T(u32, T)>([](u32 a, T d) { return d | T{1} << (a & kLast); }),
      kAccumulates);
  add("s_bitcmp0_b", scalar<bool(T, u32)>([](T a, u32 b) { return !(a >> (b & kLast) & 1); }));
  add("s_bitcmp1_b", scalar<bool(T, u32)>([](T a, u32 b) { return bool(a >> (b & kLast) & 1); }));
}

template <class T>
void add_ordered(Ops& ops, const std::string& type) {
  const auto compare = [&](const char* relation, auto holds) {
    Op op = scalar<bool(T, T)>(holds);
    op.flow = Flow::Opaque;
    ops.add(text({"s_cmp_", relation, "_", type, ",s_cmpk_", relation, "_", type}), op);
  };
  compare("eq", std::equal_to<T>());
  compare("lg", std::not_equal_to<T>());
  if constexpr (sizeof(T) == 4) {
    compare("gt", std::greater<T>());
    compare("ge", std::greater_equal<T>());
    compare("lt", std::less<T>());
    compare("le", std::less_equal<T>());
    using Chosen = Flagged<T>;
    ops.add("s_min_" + type,
            scalar<Chosen(T, T)>([](T a, T b) { return Chosen{std::min(a, b), a < b}; }));
    ops.add("s_max_" + type,
            scalar<Chosen(T, T)>([](T a, T b) { return Chosen{std::max(a, b), a > b}; }));
  }
}

template <int shift>
Op shift_and_add() {
  return scalar<Flagged<u32>(u32, u32)>([](u64 a, u32 b) {
    const u64 sum = (a << shift) + b;
    return Flagged<u32>{u32(sum), sum >> 32 != 0};
  });
}

Flagged<i32> with_overflow(i64 exact) { return {i32(exact), exact != i32(exact)}; }

}  // namespace

void add_scalar_ops(Ops& ops) {
  add_sized<u32>(ops);
  add_sized<u64>(ops);
  add_ordered<i32>(ops, "i32");
  add_ordered<u32>(ops, "u32");
  add_ordered<u64>(ops, "u64");
  ops.add("s_movk_i32", ops["s_mov_b32"]);
  ops.add("s_cmovk_i32", ops["s_cmov_b32"]);

  const auto and_not_first = [](auto a, auto b) { return ~a & b; };
  const auto and_not_second = [](auto a, auto b) { return a & ~b; };
  add_logic(ops, "and", [](auto a, auto b) { return a & b; });
  add_logic(ops, "or", [](auto a, auto b) { return a | b; });
  add_logic(ops, "xor", [](auto a, auto b) { return a ^ b; });
  add_logic(ops, "andn2", and_not_second);
  add_logic(ops, "orn2", [](auto a, auto b) { return a | ~b; });
  add_logic(ops, "nand", [](auto a, auto b) { return ~(a & b); });
  add_logic(ops, "nor", [](auto a, auto b) { return ~(a | b); });
  add_logic(ops, "xnor", [](auto a, auto b) { return ~(a ^ b); });
  ops.add("s_andn1_saveexec_b64", on_exec<true>(and_not_first));
  ops.add("s_orn1_saveexec_b64", on_exec<true>([](u64 a, u64 b) { return ~a | b; }));
  ops.add("s_andn1_wrexec_b64", on_exec<false>(and_not_first));
  ops.add("s_andn2_wrexec_b64", on_exec<false>(and_not_second));

  using Carried = Flagged<u32>;
  ops.add("s_add_u32", shift_and_add<0>());
  ops.add("s_lshl1_add_u32", shift_and_add<1>());
  ops.add("s_lshl2_add_u32", shift_and_add<2>());
  ops.add("s_lshl3_add_u32", shift_and_add<3>());
  ops.add("s_lshl4_add_u32", shift_and_add<4>());
  ops.add("s_sub_u32",
          scalar<Carried(u32, u32)>([](u32 a, u32 b) { return Carried{a - b, a < b}; }));
  ops.add("s_addc_u32",
          scalar<Carried(u32, u32, Flag)>([](auto... x) { return add_with_carry(x...); }));
  ops.add("s_subb_u32",
          scalar<Carried(u32, u32, Flag)>([](auto... x) { return subtract_with_borrow(x...); }));
  ops.add("s_add_i32,s_addk_i32",
          scalar<Flagged<i32>(i32, i32)>([](i64 a, i64 b) { return with_overflow(a + b); }));
  ops.add("s_sub_i32",
          scalar<Flagged<i32>(i32, i32)>([](i64 a, i64 b) { return with_overflow(a - b); }));
  ops.add("s_mul_i32,s_mulk_i32", scalar<u32(u32, u32)>(kTimes));
  ops.add("s_mul_hi_u32", scalar<u32(u32, u32)>(kHighProduct));
  ops.add("s_mul_hi_i32", scalar<i32(i32, i32)>(kHighProduct));
  ops.add("s_abs_i32", tested<u32, i32>([](i64 a) { return std::abs(a); }));
  ops.add("s_absdiff_i32",
          tested<u32, i32, i32>([](i32 a, i32 b) { return std::abs(i64{a - b}); }));

  ops.add("s_flbit_i32", scalar<i32(i32)>([](i32 a) { return sign_bits(a); }));
  ops.add("s_flbit_i32_i64", scalar<i32(i64)>([](i64 a) { return sign_bits(a); }));
  ops.add("s_sext_i32_i8", scalar<i32(u32)>([](u32 a) { return int8_t(a); }));
  ops.add("s_sext_i32_i16", scalar<i32(u32)>([](u32 a) { return i16(a); }));
  ops.add("s_pack_ll_b32_b16",
          scalar<u32(u32, u32)>([](u32 a, u32 b) { return u16(a) | b << 16; }));
  ops.add("s_pack_lh_b32_b16",
          scalar<u32(u32, u32)>([](u32 a, u32 b) { return u16(a) | (b & 0xFFFF0000); }));
  ops.add("s_pack_hh_b32_b16",
          scalar<u32(u32, u32)>([](u32 a, u32 b) { return a >> 16 | (b & 0xFFFF0000); }));
}

}  // namespace kernelproof::sim::cdna
