// Telling the encodings apart, and what they all share: operands, and their text.
#include "sim/cdna/decode/decoder.h"

namespace kernelproof::sim::cdna {
namespace {

// 0.5, 1, 2 and 4, each with both signs, and then 1 / 2 pi.
uint64_t float_constant(uint32_t index, Type type) {
  const int width = type == Type::F16 ? 16 : dwords_of(type) == 2 ? 64 : 32;
  if (index == 8) return width == 16 ? 0x3118 : width == 32 ? 0x3E22F983 : 0x3FC45F306DC9C882;
  const int mantissa_bits = width == 16 ? 10 : width == 32 ? 23 : 52;
  const uint64_t exponent = low_bits(width - mantissa_bits - 2) - 1 + index / 2;
  return uint64_t{index % 2} << (width - 1) | exponent << mantissa_bits;
}

std::string operand_text(const KernelInfo& kernel, const Operand& operand) {
  const int64_t number = operand.dwords == 1 ? int32_t(operand.constant) : operand.constant;
  std::string words = operand.reg != kNoReg ? register_name(kernel, operand.reg, operand.dwords)
                      : number >= -16 && number <= 64 ? std::to_string(number)
                                                      : hex(operand.constant);
  if (operand.absolute) words = "|" + words + "|";
  return operand.negated ? "-" + words : words;
}

}  // namespace

std::string register_name(const KernelInfo& kernel, Reg first, uint32_t count) {
  if (first == kM0 || first == kScc) return first == kM0 ? "m0" : "scc";
  if (const Reg pair = first & ~1; pair == kVcc || pair == kExec) {
    return text({pair == kVcc ? "vcc" : "exec", count > 1 ? "" : first & 1 ? "_hi" : "_lo"});
  }
  const uint32_t accumulators = kFirstVector + kernel.descriptor.first_accumulator();
  const char* file = first < kFirstVector ? "s" : first < accumulators ? "v" : "a";
  const uint32_t number = first - (*file == 's' ? 0 : *file == 'v' ? kFirstVector : accumulators);
  return count > 1 ? text({file, "[", number, ":", number + count - 1, "]"}) : text({file, number});
}

uint32_t Decoder::length_of(uint32_t word) {
  const auto with_literal = [](bool has) { return has ? 8 : 4; };
  if (word >> 31 == 0) {
    const uint32_t code = field(word, 0, 9), opcode = word >> 25;
    return with_literal(code == kLiteralCode || code == kSubDwordCode || code == kAcrossLanesCode ||
                        opcode == 23 || opcode == 24 || opcode == 36 || opcode == 37);
  }
  if (word >> 30 == 3) return 8;
  const bool first = field(word, 0, 8) == kLiteralCode, second = field(word, 8, 8) == kLiteralCode;
  if (word >> 28 != 0xB || word >> 23 == 0x17E) return with_literal(first || second);
  return with_literal(word >> 23 == 0x17D ? first : word >> 23 == 0x174);
}

void Decoder::decode() {
  if (bits(31, 1) == 0) {
    const uint32_t opcode = bits(25, 6);
    opcode == 0x3F   ? vector(Encoding::Vop1, bits(9, 8))
    : opcode == 0x3E ? vector(Encoding::Vopc, bits(17, 8))
                     : vector(Encoding::Vop2, opcode);
    if (bits(0, 9) == kSubDwordCode) suffix_ = " sdwa";
  } else if (bits(30, 2) == 2) {
    switch (bits(23, 9)) {
      case 0x17D: scalar(Encoding::Sop1, bits(8, 8)); break;
      case 0x17E: scalar(Encoding::Sopc, bits(16, 7)); break;
      case 0x17F: scalar(Encoding::Sopp, bits(16, 7)); break;
      default:
        bits(28, 4) == 0xB ? scalar_with_immediate(bits(23, 5))
                           : scalar(Encoding::Sop2, bits(23, 7));
    }
  } else {
    switch (bits(26, 6)) {
      case 0x30: scalar_memory(); break;
      case 0x34: bits(23, 3) == 7 ? vector_packed() : vector_long(); break;
      case 0x36: shared(); break;
      case 0x37: flat(); break;
      case 0x38: buffer(); break;
      case 0x3A: name = "tbuffer"; lacks("");
      default: invalid("");
    }
  }
  note_effects();
}

void Decoder::lacks(std::string_view what) const {
  throw Error(Status::NotSupported,
              text({what.empty() ? "the instruction" : what, what.empty() ? " " : " on ", name}));
}

void Decoder::invalid(std::string_view why) const {
  const uint64_t own_words = length_of(words_) == 4 ? uint32_t(words_) : words_;
  damaged(name.empty() ? text({hex(own_words), " is no instruction of ", program_.chip.arch})
                       : text({name, " ", why}));
}

void Decoder::identify(const char* prefix, Encoding encoding, uint32_t opcode) {
  const std::string stem = mnemonic(program_.chip, encoding, opcode);
  if (stem.empty()) invalid("");
  name = prefix + stem;
}

const Op& Decoder::take_op(bool saturating) {
  const Op* op = all_ops().find(name);
  if (!op) lacks("");
  const Type result = op->dst;
  // Floats are clamped afterwards, and for a comparison it only concerns exceptions.
  if (saturating && result != Type::None && result != Type::F16 && result != Type::F32 &&
      result != Type::F64 && !(op = all_ops().find(name + " clamp"))) {
    lacks("the modifier clamp");
  }
  in.run = op->run;
  in.kernel = op->kernel;
  in.mode = op->mode;
  in.flow = op->flow;
  in.source_count = op->source_count();
  traits_ = op->traits;
  return *op;
}

Operand Decoder::scalar_register(uint32_t number, uint32_t dwords) const {
  if (number + dwords > kFirstVector || (number <= kScc && number + dwords > kScc) ||
      (dwords > 1 && number % 2)) {
    invalid("names a scalar register that does not exist");
  }
  Operand operand;
  operand.reg = number, operand.dwords = dwords;
  return operand;
}

Operand Decoder::vector_register(uint32_t number, uint32_t dwords, bool accumulator) const {
  const Descriptor& descriptor = program_.kernel.descriptor;
  if (accumulator) number += descriptor.first_accumulator();
  if (number + dwords > descriptor.vector_registers()) {
    invalid("names a vector register that the kernel's descriptor does not provide");
  }
  Operand operand;
  operand.reg = kFirstVector + number, operand.dwords = dwords;
  return operand;
}

Operand Decoder::source(uint32_t code, Type type, uint32_t dwords) const {
  if (!dwords) dwords = dwords_of(type);
  Operand operand;
  operand.dwords = dwords;
  if (code >= kVectorCode && type != Type::Mask) {
    operand = vector_register(code - kVectorCode, dwords);
  } else if (code < kFirstVector) {
    operand = scalar_register(code, dwords);
  } else if (code <= 208) {
    operand.constant = code <= 192 ? code - 128 : 192 - int64_t{code};
  } else if (code >= 235 && code <= 238) {
    operand.constant = (code < 237 ? kSharedAperture : kPrivateAperture) | (code % 2 ? 0 : ~0u);
  } else if (code >= 240 && code <= 248) {
    operand.constant = float_constant(code - 240, type);
  } else if (code == 253) {
    operand.reg = kScc, operand.dwords = 1;
    if (dwords > 1) lacks("scc as a wide operand");
  } else if (code == kLiteralCode && bits(30, 2) != 3) {
    const uint64_t literal = bits(32, 32);
    operand.constant = type == Type::F64   ? literal << 32
                       : type == Type::I64 ? int32_t(literal)
                                           : literal;
  } else {
    lacks(text({"the operand numbered ", code}));
  }
  operand.type = type;
  return operand;
}

void Decoder::note_effects() {
  const auto note = [](RegisterSet& set, const Operand& operand) {
    if (operand.reg != kNoReg) set.add(operand.reg, operand.dwords);
  };
  for (Operand& operand : in.src) {
    note(effects.reads, operand);
    operand.modified = operand.bits < 32 || operand.widens || operand.absolute || operand.negated;
  }
  in.dst.modified = in.dst.bits < 32;
  note(effects.writes, in.dst);
  note(effects.writes, in.flags);
  if (traits_ & kReadsScc) effects.reads.add(kScc);
  if (traits_ & kReadsVcc) effects.reads.add(kVcc, 2);
  if (traits_ & kWritesScc) effects.writes.add(kScc);
  if (traits_ & kWritesM0) effects.writes.add(kM0);
  if (traits_ & kUsesExec) effects.writes.add(kExec, 2);
  if (traits_ & kSwaps) note(effects.writes, in.src[0]), note(effects.reads, in.dst);
  (in.touched = effects.reads) |= effects.writes;
}

std::string Decoder::disassembly() const {
  if (name.empty()) return ".long " + hex(bits(0, 32));
  std::string words = name;
  const auto add = [&](const Operand& operand) {
    if (!operand.dwords) return;
    words +=
        text({words.size() > name.size() ? ", " : " ", operand_text(program_.kernel, operand)});
  };
  add(in.dst), add(in.flags);
  if (in.queue == Queue::None) {
    for (int index = 0; index < in.source_count - bool(traits_ & kAccumulates); ++index)
      add(in.src[index]);
  } else {
    for (const int index : {kLaneAddress, kData, kSecondData, kBase, kScalarOffset})
      add(in.src[index]);
  }
  if (in.offset) words += " offset:" + std::to_string(in.offset);
  return words + suffix_;
}

}  // namespace kernelproof::sim::cdna
