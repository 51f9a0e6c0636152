// VOP3P: arithmetic on pairs, mixed precision, dot products and matrices.
#include <cstdio>
#include <utility>

#include "sim/cdna/decode/decoder.h"
#include "sim/cdna/isa/matrix.h"

namespace kernelproof::sim::cdna {
namespace {

std::optional<Element> element_named(std::string_view word) {
  uint32_t number = 0;
  for (const char* known : {"f16", "bf16", "i8", "fp8", "bf8", "xf32", "f32", "f64"}) {
    if (word == known) return Element(number);
    ++number;
  }
  return {};
}

}  // namespace

// `low` and `high` have a bit for each source: which of its halves that half of the result takes.
void Decoder::pack(const Op& op, uint32_t low, uint32_t high, uint32_t negate_low,
                   uint32_t negate_high) {
  for (int index = 0; index < in.source_count; ++index) {
    const Operand whole = in.src[index];
    for (const int half : {0, 1}) {
      Operand& part = in.src[3 * half + index] = whole;
      const uint32_t which = (half ? high : low) >> index & 1;
      part.negated = (half ? negate_high : negate_low) >> index & 1;
      if (is_short(op.dst)) {
        if (which) part.shift = part.bits = 16;
      } else {
        part.dwords = 1;
        part.reg == kNoReg ? void(part.constant >>= 32 * which) : void(part.reg += which);
      }
    }
  }
}

void Decoder::vector_packed() {
  identify("v_", Encoding::Vop3p, bits(16, 7));
  if (named("v_mfma_")) return matrix();
  const Op& op = take_op(bits(15, 1));
  const uint32_t low = bits(11, 3), high = bits(59, 2) | bits(14, 1) << 2;
  const uint32_t negate_low = bits(61, 3), negate_high = bits(8, 3);
  const std::array<uint32_t, 3> codes = {bits(32, 9), bits(41, 9), bits(50, 9)};
  if (named("accvgpr")) {
    const bool reads = named("read");
    in.src[0] =
        reads ? vector_register(codes[0] % kVectorCode, 1, true) : source(codes[0], Type::B32);
    in.dst = vector_register(bits(0, 8), 1, !reads);
    return;
  }
  vector_operands(op, bits(0, 8), 0, codes);
  result_modifiers(bits(15, 1), 0);

  if (op.has(kMixed)) {
    for (int index = 0; index < 3; ++index) {
      if (Operand& operand = in.src[index]; high >> index & 1) {
        operand = source(codes[index], Type::F16);
        operand.type = Type::F32, operand.widens = true;
        operand.bits = 16, operand.shift = 16 * (low >> index & 1);
      }
      sign_modifiers(index, negate_low >> index & 1, negate_high >> index & 1);
    }
    if (named("mixhi")) in.dst.shift = 16;
  } else if (!op.has(kPacked)) {
    if (low || (~high & 3) || negate_low || negate_high) lacks("the modifiers op_sel and neg");
  } else if (is_short(op.dst)) {
    pack(op, low, high, negate_low, negate_high);
  } else {
    in.dst = vector_register(bits(0, 8), 2);
    in.dst.type = op.dst;
    const bool moves = named("pk_mov");
    for (int index = 0; index < in.source_count; ++index) {
      in.src[index] = source(codes[index], op.src[index], 2);
    }
    pack(op, low, high, negate_low, negate_high);
    if (moves) {  // its high half comes from its second source
      const Operand first = in.src[0];
      in.src[0] = source(codes[1], Type::B32, 2);
      pack(op, low >> 1, low >> 1, 0, 0);
      in.src[0] = first;
    }
  }
}

// The mnemonic says it all: v_mfma_f32_32x32x4_2b_f16 has two blocks of 32 by 32 by 4.
void Decoder::matrix() {
  uint32_t side = 0, depth = 0, blocks = 1;
  if (std::sscanf(name.c_str(), "v_mfma_%*3s_%ux%*ux%u_%ub", &side, &depth, &blocks) < 2) lacks("");
  const size_t last = name.rfind('_'), before = name.rfind('_', last - 1);
  std::optional<Element> b = element_named(name.substr(last + 1));
  std::optional<Element> a = element_named(name.substr(before + 1, last - before - 1));
  uint32_t sharing = bits(8, 3), shared_block = bits(11, 4), lane_pattern = bits(61, 3);
  if (named("f8f6f4")) {  // two of those fields choose the formats instead
    if (sharing > 1 || lane_pattern > 1) lacks("6-bit and 4-bit floats");
    a = std::exchange(sharing, 0) ? Element::Bf8 : Element::Fp8;
    b = std::exchange(lane_pattern, 0) ? Element::Bf8 : Element::Fp8;
  }
  if (!b || (b == Element::F64 && side == 4)) lacks("");
  if (lane_pattern) lacks(b == Element::F64 ? "the modifier neg" : "the modifier blgp");
  if (sharing > 3 || 1u << sharing > blocks || shared_block >> sharing) {
    lacks("these values of the modifiers cbsz and abid");
  }
  const MatrixShape shape{side,         depth,   blocks,       uint32_t(a.value_or(*b)),
                          uint32_t(*b), sharing, shared_block, program_.chip.generation > 3};
  std::memcpy(&in.mode, &shape, sizeof shape);
  in.run = matrix_handler(shape);
  in.source_count = 3;

  for (int index = 0; index < 2; ++index) {
    if (bits(32 + 9 * index, 9) < kVectorCode) invalid("needs its factors in vector registers");
    in.src[index] =
        vector_register(bits(32 + 9 * index, 8), shape.source_dwords(), bits(59 + index, 1));
  }
  in.dst = vector_register(bits(0, 8), shape.result_dwords(), bits(15, 1));
  in.src[2] = bits(50, 9) < kVectorCode
                  ? source(bits(50, 9), b == Element::F64 ? Type::F64 : Type::F32)
                  : vector_register(bits(50, 8), shape.result_dwords(), bits(15, 1));
}

}  // namespace kernelproof::sim::cdna
