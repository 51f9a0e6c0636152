// cvt between pairs of FP8 values and floats.
#include "sim/machine/float8.h"

#include "sim/machine/float_math.h"
#include "sim/ptx/isa/isa.h"
#include "sim/ptx/isa/lanewise.h"

namespace kernelproof::sim::ptx {
namespace {

uint32_t to_fp8_pair(float high, float low, uint32_t mantissa_bits, uint32_t rectifies) {
  const auto narrow = [&](float x) -> uint32_t {
    if (x != x) return 0x7F;
    if (rectifies && x <= 0) return 0;
    return Float8{int(mantissa_bits), true}.narrow(std::clamp(x, -1e6f, 1e6f), true);
  };
  return narrow(high) << 8 | narrow(low);
}

uint32_t from_fp8_pair(uint32_t pair, uint32_t mantissa_bits) {
  const Float8 format{std::clamp<int>(mantissa_bits, 2, 3), true};
  return Half::narrow(format.widen(pair >> 8 & 0xFF)) << 16 |
         Half::narrow(format.widen(pair & 0xFF));
}

}  // namespace

bool lower_fp8_conversion(Lowering& to) {
  const std::string_view last = to.statement.modifiers.empty() ? "" : to.statement.modifiers.back();
  const int format = to.choose({"e5m2x2", "e4m3x2"});
  if (format < 0) return false;
  to.need("rn");
  const Reg mantissa_bits = to.constant(2 + format);
  const Type other = to.take_type({Type::F16x2, Type::F32});
  if (!type_named(last)) {
    if (other != Type::F16x2) to.unsupported();
    const Reg pair =
        to.apply(lanewise<from_fp8_pair>(Flow::LowHalf), {to.read(1, Type::B16), mantissa_bits});
    to.result(other, to.take("relu") ? relu(to, pair, other) : pair);
    return true;
  }
  to.need("satfinite");
  Reg high = to.read(1, other), low = other == Type::F32 ? to.read(2, other) : kZero;
  if (other == Type::F16x2) {
    low = widen_half(to, high, Type::F16);
    high = widen_half(to, unpack(to, high, 1, 2), Type::F16);
  }
  const Reg rectifies = to.constant(to.take("relu"));
  to.result(Type::B16, to.apply(lanewise<to_fp8_pair>(), {high, low, mantissa_bits, rectifies}));
  return true;
}

}  // namespace kernelproof::sim::ptx
