// Values from uninitialised memory travel through registers, bit by bit, and are reported only
// where they would have an effect. Correct code computes with them and then selects something else.
#pragma once

#include <vector>

#include "sim/cdna/instruction.h"

namespace kernelproof::sim::cdna {

class Undefined {
 public:
  // The load that brought them in.
  struct Origin {
    uint32_t site;
    Space space;
    uint64_t address;
    bool out_of_bounds;  // a scalar load may read further than it needs to
  };

  explicit Undefined(Wave& wave) : wave_(wave) {}

  // Of a scalar register, lane 0 stands for all.
  uint32_t bits(Reg reg, int lane) const;
  LaneMask lanes_of(const Operand& operand) const;
  // `bits` is by lane, and null for none.
  void assign(Reg reg, LaneMask lanes, const uint32_t* bits, const Origin& origin);

  // Reports if the operand is undefined in any of `lanes`, and returns the others.
  LaneMask require_defined(const Instruction& in, const Operand& operand, LaneMask lanes,
                           const char* use) const {
    return operand.reg == kNoReg || !any ? lanes : require_slowly(in, operand, lanes, use);
  }
  void report(const Instruction& in, Reg reg, int lane, const char* use) const;

  // Runs an instruction that touches one of `registers`.
  void run(const Instruction& in);
  void clear() { registers = {}, any = false; }

  RegisterSet registers;  // those with an undefined bit
  bool any = false;       // in this block, there have been some

 private:
  LaneMask require_slowly(const Instruction& in, const Operand& operand, LaneMask lanes,
                          const char* use) const;
  void probe(const Instruction& in, uint32_t* differing);
  void spoil(const Instruction& in, uint32_t* differing) const;

  Wave& wave_;
  std::vector<uint32_t> shadow_;  // laid out like the registers; valid for `registers` only
  std::vector<Origin> origins_;
  std::vector<uint32_t> saved_, first_trial_, differing_;
};

}  // namespace kernelproof::sim::cdna
