#include "sim/cdna/run/undefined.h"

#include <algorithm>

#include "sim/cdna/run/wave.h"

namespace kernelproof::sim::cdna {
namespace {

// As floats of any width, these are zero, NaN and a large number.
constexpr uint32_t kTrialFillings[] = {0, ~0u, 0x7B7B7B7B};

int width_of(Reg reg) { return reg < kFirstVector ? 1 : kLanes; }

}  // namespace

uint32_t Undefined::bits(Reg reg, int lane) const {
  return registers.has(reg) ? shadow_[place_of(reg) + lane % width_of(reg)] : 0;
}

LaneMask Undefined::lanes_of(const Operand& operand) const {
  LaneMask lanes = 0;
  for (Reg reg = operand.reg; reg != kNoReg && reg < operand.reg + operand.dwords; ++reg) {
    if (!registers.has(reg)) continue;
    for (int lane = 0; lane < kLanes; ++lane) lanes |= LaneMask{bits(reg, lane) != 0} << lane;
  }
  return lanes;
}

void Undefined::assign(Reg reg, LaneMask lanes, const uint32_t* bits, const Origin& origin) {
  if (!bits && !registers.has(reg)) return;
  shadow_.resize(wave_.register_words);
  origins_.resize(kRegisterCount);
  uint32_t* const shadow = &shadow_[place_of(reg)];
  const bool was_undefined = registers.has(reg);
  uint32_t fresh = 0, all = 0;
  for (int lane = 0; lane < width_of(reg); ++lane) {
    const bool taken = lanes >> lane & 1;
    shadow[lane] = taken ? (bits ? bits[lane] : 0) : was_undefined ? shadow[lane] : 0;
    fresh |= taken ? shadow[lane] : 0;
    all |= shadow[lane];
  }
  if (fresh) origins_[reg] = origin;
  all ? registers.add(reg) : registers.remove(reg);
  any |= all != 0;
  wave_.rewatch();
}

LaneMask Undefined::require_slowly(const Instruction& in, const Operand& operand, LaneMask lanes,
                                   const char* use) const {
  const LaneMask bad = lanes_of(operand) & lanes;
  if (!bad) return lanes;
  Reg reg = operand.reg;
  while (!bits(reg, first_lane(bad))) ++reg;
  report(in, reg, first_lane(bad), use);
  return lanes & ~bad;
}

void Undefined::report(const Instruction& in, Reg reg, int lane, const char* use) const {
  const Origin& origin = origins_[reg];
  const char* what = origin.out_of_bounds             ? "memory past the end of an allocation"
                     : origin.space == Space::Shared  ? "uninitialised shared memory"
                     : origin.space == Space::Private ? "uninitialised local memory"
                                                      : "uninitialised global memory";
  wave_.report(origin.out_of_bounds ? FindingKind::OutOfBounds : FindingKind::Uninitialised, in,
               lane,
               text({"a value from ", what, ", read at ",
                     wave_.block.program.listing->locate(origin.site), ", ", use}),
               origin.address);
}

// A bit of a result is undefined if it changes with what fills the undefined bits that went in.
void Undefined::probe(const Instruction& in, uint32_t* differing) {
  saved_.resize(wave_.register_words);
  first_trial_.resize(wave_.register_words);
  const auto for_each_word = [](const RegisterSet& set, auto visit) {
    set.for_each([&](Reg reg) {
      for (int lane = 0; lane < width_of(reg); ++lane) visit(reg, place_of(reg) + lane);
    });
  };
  uint32_t* const file = wave_.words(0);
  for_each_word(in.touched, [&](Reg, size_t at) { saved_[at] = file[at]; });
  for (const uint32_t filling : kTrialFillings) {
    for_each_word(in.touched, [&](Reg reg, size_t at) {
      const uint32_t unknown = registers.has(reg) ? shadow_[at] : 0;
      file[at] = (saved_[at] & ~unknown) | (filling & unknown);
    });
    in.run(wave_, in);
    for_each_word(in.effects->writes, [&](Reg, size_t at) {
      if (filling == kTrialFillings[0]) first_trial_[at] = file[at], differing[at] = 0;
      differing[at] |= first_trial_[at] ^ file[at];
    });
  }
  for_each_word(in.touched, [&](Reg, size_t at) { file[at] = saved_[at]; });
}

// The results of opaque instructions are all lane masks, or SCC.
void Undefined::spoil(const Instruction& in, uint32_t* differing) const {
  const LaneMask bad = lanes_of(in.src[0]) | lanes_of(in.src[1]);
  in.effects->writes.for_each([&](Reg reg) {
    differing[reg] = reg == kScc ? bad != 0 : (bad & wave_.exec()) >> reg % 2 * 32;
  });
}

void Undefined::run(const Instruction& in) {
  Reg culprit = kNoReg;
  in.touched.for_each([&](Reg reg) {
    if (registers.has(reg) && (culprit == kNoReg || in.effects->reads.has(reg))) culprit = reg;
  });
  if (in.flow == Flow::Decides && in.effects->reads.meets(registers)) {
    report(in, culprit, 0, "decides a branch");
  }
  if (in.flow == Flow::Own) return in.run(wave_, in);

  differing_.resize(wave_.register_words);
  in.effects->writes.for_each(
      [&](Reg reg) { std::fill_n(&differing_[place_of(reg)], width_of(reg), 0); });
  if (in.flow == Flow::Probed) probe(in, differing_.data());
  if (in.flow == Flow::Opaque) spoil(in, differing_.data());
  in.run(wave_, in);

  const Origin origin = origins_[culprit];
  bool reported = false;
  in.effects->writes.for_each([&](Reg reg) {
    const uint32_t* unknown = &differing_[place_of(reg)];
    const bool is_exec = (reg & ~1) == kExec;
    if (is_exec && *unknown) {
      report(in, culprit, reg % 2 * 32 + first_lane(*unknown), "decides a branch");
      reported = true;
    }
    if (!is_exec) assign(reg, kAllLanes, unknown, origin);
  });
  // The same doubt would come up again wherever the lanes that were left out rejoin.
  if (reported) in.touched.for_each([&](Reg reg) { assign(reg, kAllLanes, nullptr, origin); });
}

}  // namespace kernelproof::sim::cdna
