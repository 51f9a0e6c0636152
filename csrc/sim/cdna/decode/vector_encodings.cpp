// The encodings of vector arithmetic on whole registers, and their SDWA and DPP forms.
#include "sim/cdna/decode/decoder.h"

namespace kernelproof::sim::cdna {
namespace {

void select_half(Operand& operand, bool high) { operand.bits = 16, operand.shift = high ? 16 : 0; }

// Negative for no lane, and nothing for a control that does not exist. A row is sixteen lanes.
std::optional<int> dpp_source(uint32_t control, int lane) {
  const int row = lane & ~15, column = lane & 15, count = control & 15;
  if (control < 0x100) return (lane & ~3) | field(control, 2 * (lane & 3), 2);
  switch (control >> 4) {
    case 0x10: return column + count < 16 ? lane + count : -1;
    case 0x11: return column >= count ? lane - count : -1;
    case 0x12: return row | ((column - count) & 15);
    case 0x15: return row | count;
  }
  switch (control) {
    case 0x130: return lane < 63 ? lane + 1 : -1;
    case 0x134: return (lane + 1) & 63;
    case 0x138: return lane - 1;
    case 0x13C: return (lane - 1) & 63;
    case 0x140: return lane ^ 15;
    case 0x141: return lane ^ 7;
    case 0x142: return row - 1;
    case 0x143: return lane >= 32 ? 31 : -1;
    default: return {};
  }
}

}  // namespace

void Decoder::vector_operands(const Op& op, uint32_t dst, uint32_t flags,
                              std::array<uint32_t, 3> sources) {
  if (op.has(kAccumulates)) sources[2] = kVectorCode + dst;
  for (int index = 0; index < in.source_count; ++index) {
    in.src[index] = source(sources[index], op.src[index]);
  }
  if (op.dst != Type::None) {
    in.dst = op.has(kScalarResult) ? scalar_register(dst, 1)
                                   : vector_register(dst, dwords_of(op.dst), named("accvgpr_mov"));
    in.dst.type = op.dst;
  }
  if (named("accvgpr_mov")) in.src[0] = vector_register(sources[0] % kVectorCode, 1, true);
  if (op.has(kKeepsHalf)) select_half(in.dst, false), in.dst.keeps_rest = true;
  if (op.has(kWritesFlags)) in.flags = scalar_register(flags, 2);
  if (op.has(kSwaps) && !in.src[0].is_vector()) invalid("needs two vector registers");
  in.sets_exec = op.has(kUsesExec);
  if (program_.chip.generation > 3) in.mode |= kOcpFloats;
}

void Decoder::sign_modifiers(int index, bool negated, bool absolute) {
  if (index >= in.source_count || !(negated || absolute)) return;
  if (!in.kernel || in.src[index].type == Type::Mask) lacks("the modifiers neg and abs");
  in.src[index].negated = negated, in.src[index].absolute = absolute;
}

void Decoder::result_modifiers(bool clamps, uint32_t scale) {
  const Type type = in.dst.type;
  const bool is_float = type == Type::F16 || type == Type::F32 || type == Type::F64;
  if (scale && !is_float) lacks("the modifier omod");
  in.clamps = clamps && is_float;
  in.scale = scale == 3 ? -1 : scale;
  if (clamps) suffix_ += " clamp";
}

void Decoder::vector(Encoding encoding, uint32_t opcode) {
  identify("v_", encoding, opcode);
  const uint32_t first = bits(0, 9);
  const bool is_sub_dword = first == kSubDwordCode, compares = encoding == Encoding::Vopc;
  const Op& op = take_op(is_sub_dword && !compares && bits(45, 1));
  std::array<uint32_t, 3> sources = {first, kVectorCode + bits(9, 8), kVcc};
  if (named("fmaak")) sources[2] = kLiteralCode;
  if (named("fmamk")) sources = {first, kLiteralCode, sources[1]};
  if (is_sub_dword || first == kAcrossLanesCode) {
    if (!op.kernel || op.has(kPacked)) lacks("SDWA or DPP");
    sources[0] = bits(32, 8) + (is_sub_dword && bits(55, 1) ? 0 : kVectorCode);
    if (is_sub_dword && bits(63, 1)) sources[1] = bits(9, 8);
  }
  const uint32_t flags = is_sub_dword && compares && bits(47, 1) ? bits(40, 7) : kVcc;
  vector_operands(op, bits(17, 8), flags, sources);
  if (op.has(kPacked)) pack(op, 0, 7, 0, 0);
  if (is_sub_dword) sub_dword(op);
  if (first == kAcrossLanesCode) across_lanes();
}

void Decoder::sub_dword(const Op& op) {
  const auto select = [&](Operand& operand, uint32_t part) {
    if (part > 6 || (operand.dwords > 1 && part < 6)) invalid("selects a part that does not exist");
    operand.bits = part < 4 ? 8 : part < 6 ? 16 : 32;
    operand.shift = part < 4 ? 8 * part : part == 5 ? 16 : 0;
  };
  for (int index = 0; index < std::min<int>(in.source_count, 2); ++index) {
    const int first = 48 + 8 * index;
    select(in.src[index], bits(first, 3));
    in.src[index].extends_sign = bits(first + 3, 1);
    sign_modifiers(index, bits(first + 4, 1), bits(first + 5, 1));
    if (in.src[index].bits < 32) in.flow = Flow::Probed;
  }
  // The conversions from 8-bit floats have no such fields.
  if (op.dst == Type::None || named("8_") || name.back() == '8') return;
  select(in.dst, bits(40, 3));
  in.dst.extends_sign = bits(43, 2) == 1;
  in.dst.keeps_rest = bits(43, 2) == 2;
  result_modifiers(bits(45, 1), bits(46, 2));
}

void Decoder::across_lanes() {
  LanePattern pattern{{}, 0, bits(51, 1) != 0};
  for (int lane = 0; lane < kLanes; ++lane) {
    const std::optional<int> from = dpp_source(bits(40, 9), lane);
    if (!from) lacks("the DPP control " + hex(bits(40, 9)));
    pattern.source[lane] = *from;
    if (bits(60 + lane / 16, 1) && bits(56 + lane / 4 % 4, 1)) pattern.enabled |= lane_bit(lane);
  }
  in.pattern = &program_.patterns.emplace_back(pattern);
  in.flow = Flow::Probed;
  sign_modifiers(0, bits(52, 1), bits(53, 1));
  sign_modifiers(1, bits(54, 1), bits(55, 1));
  suffix_ = " dpp:" + hex(bits(40, 9));
}

// VOP3, which also has room for each opcode of the short encodings.
void Decoder::vector_long() {
  const uint32_t opcode = bits(16, 10);
  opcode < 256   ? identify("v_", Encoding::Vopc, opcode)
  : opcode < 320 ? identify("v_", Encoding::Vop2, opcode - 256)
  : opcode < 448 ? identify("v_", Encoding::Vop1, opcode - 320)
                 : identify("v_", Encoding::Vop3, opcode);
  const Op& op = take_op(bits(15, 1));
  if (op.has(kPacked)) lacks("the long encoding");
  const bool has_both = op.has(kWritesFlags) && op.dst != Type::None;
  vector_operands(op, bits(0, 8), has_both ? bits(8, 7) : bits(0, 8),
                  {bits(32, 9), bits(41, 9), bits(50, 9)});

  const uint32_t absolute = has_both ? 0 : bits(8, 3);
  if (named("bitop3")) {
    in.mode = bits(59, 2) << 6 | absolute << 3 | bits(61, 3);
    suffix_ = " bitop3:" + hex(in.mode);
  } else {
    for (int index = 0; index < 3; ++index)
      sign_modifiers(index, bits(61 + index, 1), absolute >> index & 1);
    result_modifiers(bits(15, 1), bits(59, 2));
  }

  for (int index : EachLane(has_both || op.has(kSwaps) ? 0 : bits(11, 4))) {
    // A conversion that fills half of its destination repeats that choice in an unused place.
    if (index < 3 && index >= in.source_count) continue;
    Operand& operand = index < 3 ? in.src[index] : in.dst;
    if (!is_short(operand.type)) lacks("the modifier op_sel");
    select_half(operand, true);
    operand.keeps_rest = index == 3;
  }
}

}  // namespace kernelproof::sim::cdna
