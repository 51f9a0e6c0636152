// The encodings of the scalar unit.
#include "sim/cdna/decode/decoder.h"

namespace kernelproof::sim::cdna {

void Decoder::scalar(Encoding encoding, uint32_t opcode) {
  identify("s_", encoding, opcode);
  const Op& op = take_op();
  if (op.dst != Type::None) in.dst = scalar_register(bits(16, 7), dwords_of(op.dst));
  for (int index = 0; index < in.source_count; ++index) {
    const bool is_dst = op.has(kAccumulates) && index == in.source_count - 1;
    in.src[index] = source(is_dst ? bits(16, 7) : bits(8 * index, 8), op.src[index]);
  }
  if (named("movrels") && in.src[0].reg == kNoReg) invalid("needs a register as its source");
  if (encoding == Encoding::Sopc) in.mode = bits(8, 8);
  if (encoding != Encoding::Sopp) return;

  in.mode = bits(0, 16);
  if (op.has(kBranches)) branch = 4 * signed_bits(0, 16);
  if (name == "s_waitcnt") {
    if (const uint32_t left = bits(0, 4) | bits(14, 2) << 4; left < 63)
      suffix_ += text({" vmcnt(", left, ")"});
    if (const uint32_t left = bits(8, 4); left < 15) suffix_ += text({" lgkmcnt(", left, ")"});
  }
  program_.calls_host |= name == "s_sendmsg";
  program_.staggers_waves |= name == "s_setprio";
}

// The one register is the destination, the first source, or both.
void Decoder::scalar_with_immediate(uint32_t opcode) {
  identify("s_", Encoding::Sopk, opcode);
  const Op& op = take_op();
  in.mode = bits(0, 16);
  if (op.dst != Type::None) in.dst = scalar_register(bits(16, 7), dwords_of(op.dst));
  if (op.has(kBranches)) branch = 4 * signed_bits(0, 16);
  if (!in.source_count) return;

  Operand immediate;
  immediate.dwords = 1;
  immediate.constant = named("_u32") ? bits(0, 16) : uint32_t(signed_bits(0, 16));
  in.src[0] = source(named("imm32") ? kLiteralCode : bits(16, 7), op.src[0]);
  in.src[1] = immediate;
  if (named("movk")) std::swap(in.src[0], in.src[1]);
  if (in.source_count == 1) in.src[1] = {};
}

void Decoder::scalar_memory() {
  identify("s_", Encoding::Smem, bits(18, 8));
  in.queue = Queue::Scalar;
  if (bits(18, 8) > 4) {
    if (take_op().dst != Type::None) in.dst = scalar_register(bits(6, 7), 2);
    return;
  }
  in.run = run_scalar_load;
  in.flow = Flow::Own;
  in.access = bits(16, 1) ? kStrong | kObserves : kConstant;
  in.dst = scalar_register(bits(6, 7), 1 << bits(18, 8));
  in.src[kBase] = scalar_register(2 * bits(0, 6), 2);
  const bool has_immediate = bits(17, 1), has_register = bits(14, 1);
  if (has_immediate) in.offset = signed_bits(32, 21);
  if (has_register || !has_immediate) {
    in.src[kScalarOffset] = scalar_register(bits(has_register ? 57 : 32, 7), 1);
  }
}

}  // namespace kernelproof::sim::cdna
