// Arithmetic on f16 and bf16. A scalar goes through the code for pairs, and ignores the upper half.
#include "sim/machine/float_math.h"
#include "sim/ptx/isa/isa.h"
#include "sim/ptx/isa/lanewise.h"

namespace kernelproof::sim::ptx {
namespace {

// A float holds a sum or a product of halves so precisely that rounding it again does no harm.
float half_add(float a, float b, float) { return a + b; }
float half_subtract(float a, float b, float) { return a - b; }
float half_multiply(float a, float b, float) { return a * b; }
float half_minimum(float a, float b, float) { return smaller(a, b); }
float half_maximum(float a, float b, float) { return larger(a, b); }
float half_keep_nan(float result, float a, float b) { return a != a || b != b ? NAN : result; }
float clamp_to_unit(float a, float, float) { return saturated(a); }
float rectify(float a, float, float) { return a <= 0 ? 0 : a; }

// The product is exact, and Knuth's two-sum recovers what the addition loses.
inline float half_fused(float a, float b, float c) {
  const float product = a * b, sum = std::fma(a, b, c), c_part = sum - product;
  const float lost = (product - (sum - c_part)) + (c - c_part);
  return std::fabs(product) < INFINITY ? round_to_odd(sum, lost) : sum;
}

template <class Format, float (*function)(float, float, float)>
inline uint32_t on_pair(uint32_t a, uint32_t b, uint32_t c) {
  const float low = function(Format::widen(a), Format::widen(b), Format::widen(c));
  const float high =
      function(Format::widen(a >> 16), Format::widen(b >> 16), Format::widen(c >> 16));
  return Format::narrow(low) | Format::narrow(high) << 16;
}

template <float (*function)(float, float, float), bool is_common = false>
Op paired(Type type) {
  if constexpr (is_common) {
    return is_bfloat(type) ? fast<on_pair<Bfloat, function>>(Flow::Halves)
                           : fast<on_pair<Half, function>>(Flow::Halves);
  } else {
    return is_bfloat(type) ? lanewise<on_pair<Bfloat, function>>(Flow::Halves)
                           : lanewise<on_pair<Half, function>>(Flow::Halves);
  }
}

uint32_t half_negate(uint32_t pair) { return pair ^ 0x80008000; }
uint32_t half_magnitude(uint32_t pair) { return pair & 0x7FFF7FFF; }

uint32_t flush_pair(uint32_t pair, uint32_t exponent) {
  return pair &
         ((pair & exponent ? 0xFFFF : 0x8000) | (pair >> 16 & exponent ? 0xFFFF0000 : 0x80000000));
}

void lower_approximation(Lowering& to, Type type, Op op) {
  to.need("approx");
  const Reg source = to.read(1, type);
  std::vector<Reg> halves;
  for (uint32_t index = 0; index < bytes_of(type) / 2; ++index) {
    const Reg wide = widen_half(to, unpack(to, source, index, 2), type);
    halves.push_back(narrow_to_half(to, to.apply(op, {wide}), type));
  }
  const Reg result = pack(to, halves, 2);
  to.result(type, to.take("ftz") ? flush_subnormals(to, result, type) : result);
}

std::pair<Op, size_t> half_operation(std::string_view name, Type type) {
  if (name == "add") return {paired<half_add, true>(type), 2};
  if (name == "sub") return {paired<half_subtract>(type), 2};
  if (name == "mul") return {paired<half_multiply, true>(type), 2};
  if (name == "fma") return {paired<half_fused, true>(type), 3};
  if (name == "min") return {paired<half_minimum>(type), 2};
  if (name == "max") return {paired<half_maximum>(type), 2};
  if (name == "neg") return {lanewise<half_negate>(Flow::SameBit), 1};
  if (name == "abs") return {lanewise<half_magnitude>(Flow::SameBit), 1};
  return {};
}

}  // namespace

Reg flush_subnormals(Lowering& to, Reg value, Type type) {
  if (type == Type::F32) return to.apply(fast<flushed<float>>(), {value});
  if (type == Type::F64) return to.apply(lanewise<flushed<double>>(), {value});
  return to.apply(lanewise<flush_pair>(Flow::Halves),
                  {value, to.constant(is_bfloat(type) ? 0x7F80 : 0x7C00)});
}

Reg saturate(Lowering& to, Reg value, Type type) {
  if (is_half(type)) return to.apply(paired<clamp_to_unit>(type), {value});
  return to.apply(type == Type::F32 ? fast<saturated<float>>() : lanewise<saturated<double>>(),
                  {value});
}

Reg relu(Lowering& to, Reg value, Type type) { return to.apply(paired<rectify>(type), {value}); }

void lower_half_arithmetic(Lowering& to, Type type) {
  const std::string_view name = to.statement.opcode;
  if (name == "ex2" || name == "tanh")
    return lower_approximation(to, type, approximation_named(name));
  const auto [op, count] = half_operation(name, type);
  if (!op.run) to.unsupported();
  to.take("rn");
  const bool flushes = to.take("ftz");
  Reg sources[3] = {};
  for (size_t index = 0; index < count; ++index) {
    sources[index] = to.read(index + 1, type);
    if (flushes) sources[index] = flush_subnormals(to, sources[index], type);
  }

  Reg result = to.apply(op, {sources[0], sources[1], sources[2]});
  if ((name == "min" || name == "max") && to.take("NaN")) {
    result = to.apply(paired<half_keep_nan>(type), {result, sources[0], sources[1]});
  }
  if (flushes) result = flush_subnormals(to, result, type);
  if (to.take("sat")) result = saturate(to, result, type);
  to.result(type, to.take("relu") ? relu(to, result, type) : result);
}

}  // namespace kernelproof::sim::ptx
