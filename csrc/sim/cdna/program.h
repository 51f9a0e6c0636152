// A kernel and the functions that it may call, decoded.
#pragma once

#include <deque>
#include <memory>

#include "sim/cdna/instruction.h"
#include "sim/cdna/object/kernel_info.h"
#include "sim/machine/listing.h"

namespace kernelproof::sim::cdna {

struct Program {
  Program(const Chip& chip, const KernelInfo& kernel) : chip(chip), kernel(kernel) {}
  Program(const Program&) = delete;

  uint64_t address_of(const Instruction& in) const { return listing->sites[in.site].position; }
  // Null if no instruction starts at this address within the code object.
  const Instruction* at(uint64_t address) const;

  const Chip& chip;
  const KernelInfo& kernel;
  std::shared_ptr<Listing> listing = std::make_shared<Listing>();
  std::vector<Instruction> code;  // by site, in the order of their addresses
  const Instruction* entry = nullptr;
  std::deque<Effects> effects;
  std::deque<LanePattern> patterns;
  std::map<uint32_t, Error> refusals;  // by site: why that instruction cannot run

  bool calls_host = false;
  bool staggers_waves = false;  // it sets priorities, as do schedules that hold waves apart
};

// Such as s[4:5], v7 or a[0:3].
std::string register_name(const KernelInfo& kernel, Reg first, uint32_t count);

// An instruction that cannot be decoded stops a launch only when a wave comes to it.
std::unique_ptr<Program> decode(const Chip& chip, const CodeObject& elf, const KernelInfo& kernel);

}  // namespace kernelproof::sim::cdna
