// Decodes one instruction. Whatever it cannot honour, it throws.
#pragma once

#include "sim/cdna/decode/mnemonics.h"
#include "sim/cdna/isa/isa.h"
#include "sim/cdna/program.h"

namespace kernelproof::sim::cdna {

// How operand fields number the vector registers, and what a second dword may hold.
constexpr uint32_t kVectorCode = 256, kLiteralCode = 255, kAcrossLanesCode = 250,
                   kSubDwordCode = 249;

class Decoder {
 public:
  Decoder(Program& program, uint64_t words) : program_(program), words_(words) {}

  // From the first dword alone, so that what follows an unknown instruction is still found.
  static uint32_t length_of(uint32_t first_word);
  void decode();
  std::string disassembly() const;

  Instruction in;
  Effects effects;
  std::string name;
  std::optional<int32_t> branch;  // in bytes, from the next instruction

 private:
  uint32_t bits(int first, int count) const { return field(words_, first, count); }
  int32_t signed_bits(int first, int count) const {
    return int32_t(bits(first, count) << (32 - count)) >> (32 - count);
  }
  bool named(std::string_view part) const { return name.find(part) != name.npos; }
  [[noreturn]] void lacks(std::string_view what) const;
  [[noreturn]] void invalid(std::string_view why) const;
  void identify(const char* prefix, Encoding encoding, uint32_t opcode);
  const Op& take_op(bool saturating = false);

  Operand source(uint32_t code, Type type, uint32_t dwords = 0) const;
  Operand scalar_register(uint32_t number, uint32_t dwords) const;
  Operand vector_register(uint32_t number, uint32_t dwords, bool accumulator = false) const;
  void note_effects();

  void scalar(Encoding encoding, uint32_t opcode);
  void scalar_with_immediate(uint32_t opcode);
  void scalar_memory();

  void vector(Encoding encoding, uint32_t opcode);
  void vector_operands(const Op& op, uint32_t dst, uint32_t flags, std::array<uint32_t, 3> sources);
  void sub_dword(const Op& op);
  void across_lanes();
  void vector_long();
  void vector_packed();
  void pack(const Op& op, uint32_t low, uint32_t high, uint32_t negate_low, uint32_t negate_high);
  void matrix();
  void sign_modifiers(int index, bool negated, bool absolute);
  void result_modifiers(bool clamps, uint32_t scale);

  void shared();
  void flat();
  void buffer();
  void access(uint32_t data, uint32_t dst, bool accumulator, bool returns, bool to_shared);
  void element(Operand& operand, uint32_t number, bool accumulator);
  void atomic(std::string_view operation);

  Program& program_;
  const uint64_t words_;
  uint32_t traits_ = 0;
  std::string suffix_;  // of the disassembly
};

}  // namespace kernelproof::sim::cdna
