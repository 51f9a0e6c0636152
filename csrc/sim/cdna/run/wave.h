// The state of one wave, as the instructions see it.
#pragma once

#include "sim/cdna/run/dispatch.h"
#include "sim/cdna/run/divergence.h"
#include "sim/cdna/run/undefined.h"
#include "sim/cdna/run/waits.h"
#include "sim/machine/global_memory.h"
#include "sim/machine/private_memory.h"
#include "sim/machine/races/impatience.h"
#include "sim/machine/shared_memory.h"

namespace kernelproof::sim::cdna {

// Bits of the MODE register.
constexpr uint32_t kRoundingModes = 0xF, kKeepsSubnormals = 0x30, kKeepsOtherSubnormals = 0xC0;
constexpr uint32_t kSaturatesHalves = 1 << 23;

// What the waves of a block share.
struct BlockState {
  BlockState(BlockContext& context, const Dispatch& dispatch);

  BlockContext& context;
  const Program& program;
  const uint64_t code_base;
  Ordering ordering;
  GlobalMemory global;
  SharedMemory shared;
  PrivateMemory local;
  DispatchMemory dispatch;
  Divergence divergence;
  uint64_t executed = 0;  // instructions; what the clocks show
};

// Scalar registers take a word each, and vector registers a row of 64.
constexpr size_t place_of(Reg reg) {
  return reg < kFirstVector ? reg : kFirstVector + size_t(reg - kFirstVector) * kLanes;
}

struct Wave {
  enum class State { Running, Yielding, AtBarrier, Ended };

  static constexpr uint32_t kVainPollsOfATurn = 16;

  Wave(BlockState& block, uint32_t index);
  Wave(const Wave&) = delete;

  // Sets the registers as the hardware does for a new block.
  void begin();
  // Returns how many instructions it ran. `visits` counts them by site.
  int64_t run(int64_t budget, uint64_t* visits);

  uint32_t* words(Reg reg) const { return file_[0].words + place_of(reg); }
  uint64_t pair(Reg reg) const { return *words(reg) | uint64_t{*words(reg + 1)} << 32; }
  void set_pair(Reg reg, uint64_t value) { *words(reg) = value, *words(reg + 1) = value >> 32; }
  LaneMask exec() const { return pair(kExec); }
  uint64_t scalar(const Operand& operand) const {
    if (operand.reg == kNoReg) return operand.constant;
    return operand.dwords == 1 ? *words(operand.reg) : pair(operand.reg);
  }
  void set_scalar(const Operand& operand, uint64_t value) {
    operand.dwords == 1 ? void(*words(operand.reg) = value) : set_pair(operand.reg, value);
  }
  // Stops the launch if the simulator cannot honour it.
  void set_mode(const Instruction& in, uint32_t value);

  void rewatch() { (watched = waits.pending) |= undefined.registers; }
  void report(FindingKind kind, const Instruction& in, int lane, std::string detail,
              std::optional<uint64_t> address = {}) const;
  // Both report, and end the launch.
  void fail(FindingKind kind, const Instruction& in, std::string detail,
            Status status = Status::LaunchFailure);
  void refuse(const Instruction& in, const Error& error);

  const Instruction* next = nullptr;
  State state = State::Ended;
  uint32_t mode = 0;
  bool indexes_registers = false;  // between s_set_gpr_idx_on and _off
  RegisterSet watched;             // touching one of these needs a closer look

  BlockState& block;
  const uint32_t index, first_thread;
  const LaneMask live;
  const size_t register_words;
  Waits waits{*this};
  Undefined undefined{*this};

 private:
  struct alignas(64) Row {
    uint32_t words[kLanes];
  };

  bool stops_before(const Instruction& in);
  bool pauses();
  void hurry(const Instruction& poll);
  void run_watched(const Instruction& in);
  void run_indexed(const Instruction& in);

  std::unique_ptr<Row[]> file_;
  bool has_paused_ = false;         // before the next instruction
  uint32_t vain_polls_before_ = 0;  // this turn
  Impatience impatience_;
};

}  // namespace kernelproof::sim::cdna
