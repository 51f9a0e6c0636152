// Arithmetic on f32 and f64.
#include <cfenv>

#include "sim/machine/float_math.h"
#include "sim/ptx/isa/isa.h"
#include "sim/ptx/isa/lanewise.h"

namespace kernelproof::sim::ptx {
namespace {

// clang-format off
template <class T> T float_add(T a, T b) { return canonical(a + b); }
template <class T> T float_subtract(T a, T b) { return canonical(a - b); }
template <class T> T float_multiply(T a, T b) { return canonical(a * b); }
template <class T> T float_divide(T a, T b) { return canonical(a / b); }
template <class T> T float_fused(T a, T b, T c) { return canonical(std::fma(a, b, c)); }
template <class T> T reciprocal(T a) { return canonical(1 / a); }
template <class T> T root(T a) { return canonical(std::sqrt(a)); }
template <class T> T reciprocal_root(T a) { return canonical(1 / std::sqrt(a)); }
template <class T> T float_magnitude(T a) { return std::fabs(a); }
template <class T> T float_negate(T a) { return -a; }
template <class T> T with_sign(T sign, T a) { return std::copysign(a, sign); }
// clang-format on

float keep_nan(float result, float a, float b) {
  return a != a || b != b ? canonical(NAN) : result;
}

// The quotient is 0 when the divisor is above 2^126, as documented.
float divide_roughly(float a, float b) { return canonical(a * flushed(1 / b)); }

// Within two units in the last place, like the hardware's.
inline float power_of_two(float x) {
  const float above = x > -160 ? x : -160, clamped = above < 129 ? above : 129;
  const float whole = (clamped + 0x1.8p23f) - 0x1.8p23f, f = clamped - whole;
  // The Taylor series of 2^f.
  const float tail = 9.6181291e-3f + f * (1.3333558e-3f + f * (1.5403530e-4f + f * 1.5252734e-5f));
  const float power = 1 + f * (0.69314718f + f * (0.24022651f + f * (5.5504109e-2f + f * tail)));
  // Scaling in two steps reaches the subnormals and infinity. Underflow is slow, and common in a
  // softmax, so the lanes that are sure to give 0 avoid it.
  const int32_t exponent = int32_t(whole), half = exponent >> 1;
  const float first = x > -151 ? bit_cast<float>((half + 127) << 23) : 0;
  const float result = power * first * bit_cast<float>((exponent - half + 127) << 23);
  return x != x ? canonical(x) : result;
}

// Cut to the 11 bits that the hardware promises, so that no kernel looks better here than it is.
float rough_tanh(float x) {
  const float size = std::fabs(x);
  const float exact = size < 0x1p-4f ? size - size * size * size * (1.f / 3)
                                     : 1 - 2 / (power_of_two(size * 2.88539008f) + 1);
  const float cut = bit_cast<float>((bit_cast<uint32_t>(exact) + 0x1000) & ~0x1FFFu);
  return x != x ? canonical(x) : std::copysign(size < 0x1p-126f ? size : cut, x);
}

float logarithm(float x) { return canonical(std::log2(x)); }
float sine(float x) { return canonical(std::sin(x)); }
float cosine(float x) { return canonical(std::cos(x)); }

// rcp.approx.ftz.f64 and rsqrt.approx.ftz.f64 read and write the upper word only.
double upper_word(double x) { return bit_cast<double>(bit_cast<uint64_t>(x) >> 32 << 32); }

void set_rounding(Warp&, const Instruction& in, Mask) {
#if defined(__x86_64__)
  // fesetround would set the x87 unit too, at several times the cost; expf comes through here.
  constexpr uint32_t kControl[] = {0x1F80, 0x7F80, 0x3F80, 0x5F80};
  __builtin_ia32_ldmxcsr(kControl[in.mode]);
#else
  constexpr int kModes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  std::fesetround(kModes[in.mode]);
#endif
}

// Doubles are rare in these kernels, and not worth building twice.
template <auto single, auto twice>
Op by_precision(Type type) {
  return type == Type::F32 ? fast<single>() : lanewise<twice>();
}

struct FloatOperation {
  Op op;
  size_t sources;
  bool rounds;
};

FloatOperation float_operation(std::string_view name, Type type) {
  if (name == "add") return {by_precision<float_add<float>, float_add<double>>(type), 2, true};
  if (name == "sub")
    return {by_precision<float_subtract<float>, float_subtract<double>>(type), 2, true};
  if (name == "mul")
    return {by_precision<float_multiply<float>, float_multiply<double>>(type), 2, true};
  if (name == "div")
    return {by_precision<float_divide<float>, float_divide<double>>(type), 2, true};
  if (name == "fma" || name == "mad")
    return {by_precision<float_fused<float>, float_fused<double>>(type), 3, true};
  if (name == "rcp") return {by_precision<reciprocal<float>, reciprocal<double>>(type), 1, true};
  if (name == "sqrt") return {by_precision<root<float>, root<double>>(type), 1, true};
  if (name == "rsqrt")
    return {by_precision<reciprocal_root<float>, reciprocal_root<double>>(type), 1, false};
  if (name == "abs")
    return {by_precision<float_magnitude<float>, float_magnitude<double>>(type), 1, false};
  if (name == "neg")
    return {by_precision<float_negate<float>, float_negate<double>>(type), 1, false};
  if (name == "min") return {by_precision<smaller<float>, smaller<double>>(type), 2, false};
  if (name == "max") return {by_precision<larger<float>, larger<double>>(type), 2, false};
  if (name == "copysign")
    return {by_precision<with_sign<float>, with_sign<double>>(type), 2, false};
  return {type == Type::F32 ? approximation_named(name) : Op{}, 1, false};
}

}  // namespace

Op approximation_named(std::string_view name) {
  if (name == "ex2") return fast<power_of_two>();
  if (name == "tanh") return fast<rough_tanh>();
  if (name == "lg2") return lanewise<logarithm>();
  if (name == "sin") return lanewise<sine>();
  if (name == "cos") return lanewise<cosine>();
  return {};
}

Reg apply_rounded(Lowering& to, Rounding rounding, Op op, std::initializer_list<Reg> sources) {
  if (rounding == Rounding::Nearest) return to.apply(op, sources);
  Instruction switching = to.step(set_rounding);
  switching.guard = kZero, switching.guard_flip = kAllLanes;  // the step may change its own guard
  switching.mode = uint8_t(rounding);
  to.emit(switching);
  const Reg result = to.apply(op, sources);
  switching.mode = uint8_t(Rounding::Nearest);
  to.emit(switching);
  return result;
}

void lower_float_arithmetic(Lowering& to, Type type) {
  const std::string_view name = to.statement.opcode;
  auto [op, count, rounds] = float_operation(name, type);
  if (!op.run) to.unsupported();
  const int rounding = rounds ? to.choose(kRoundingNames) : -1;
  const bool may_approximate = name == "div" || name == "rcp" || name == "sqrt" ||
                               name == "rsqrt" || approximation_named(name).run;
  const bool approximates = rounding < 0 && may_approximate && to.take("approx");
  if (may_approximate && rounding < 0 && !approximates && !(name == "div" && to.take("full"))) {
    to.unsupported();
  }
  if (approximates && name == "div") op = type == Type::F32 ? fast<divide_roughly>() : Op{};

  const bool flushes = to.take("ftz"), is_coarse = flushes && approximates && type == Type::F64;
  const auto conditioned = [&](Reg value) {
    if (is_coarse) value = to.apply(lanewise<upper_word>(), {value});
    return flushes ? flush_subnormals(to, value, type) : value;
  };
  Reg sources[3] = {};
  for (size_t index = 0; index < count; ++index) {
    sources[index] = to.read(index + 1, type);
    if (name != "ex2") sources[index] = conditioned(sources[index]);  // 2^x is 1 either way
  }

  Reg result =
      apply_rounded(to, Rounding(std::max(rounding, 0)), op, {sources[0], sources[1], sources[2]});
  if (type == Type::F32 && (name == "min" || name == "max") && to.take("NaN")) {
    result = to.apply(lanewise<keep_nan>(), {result, sources[0], sources[1]});
  }
  result = conditioned(result);
  to.result(type, rounds && to.take("sat") ? saturate(to, result, type) : result);
}

}  // namespace kernelproof::sim::ptx
