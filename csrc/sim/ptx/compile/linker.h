// Compiles a kernel and the functions that it uses into one program.
#pragma once

#include <map>
#include <tuple>

#include "sim/ptx/parse/module.h"
#include "sim/ptx/program.h"

namespace kernelproof::sim::ptx {

// Where the module's global and constant variables are, on the device in question.
using VariableAddresses = std::map<std::string_view, uint64_t>;

Program compile(const Module& module, const VariableAddresses& addresses, const Function& kernel);

// Where a variable or a function is, within its space.
struct Placement {
  Space space;
  uint64_t address;
  uint64_t bytes = 0;
  Special base = Special::Constant;
};

// What the functions of one program share.
class Linker {
 public:
  Linker(const Module& module, const VariableAddresses& addresses)
      : module(module), addresses_(addresses) {}
  Program link(const Function& kernel);

  Reg new_register(RegKind kind, bool temporary);
  bool is_temporary(Reg reg) const { return is_temporary_[reg]; }
  Reg preset(RegKind kind, Special source, uint64_t value);
  uint32_t add_site(Site site);

  // Gives the variable room. A function's frame has a fixed place, from which recursion moves it.
  Placement place(const Variable& variable, Space space);
  // The address of what the driver sets aside in each block, for cooperative groups.
  uint64_t reserved_shared_memory();
  // A variable or a function of the module. Using a function links it in.
  std::optional<Placement> find(std::string_view name, uint32_t line);
  // Any function whose address is in a variable may be the target of an indirect call.
  void link_address_taken_functions();
  // Where a caller leaves argument `index` for whichever function it calls. Results are negative.
  uint64_t transfer_slot(int index, uint64_t bytes, uint32_t line);

  const Module& module;
  Program program;

 private:
  uint32_t file_index(uint32_t number);
  uint64_t set_apart(uint64_t offset, const Variable& variable);

  const VariableAddresses& addresses_;
  std::vector<bool> is_temporary_;
  std::vector<uint32_t> functions_;  // those to link, in the order of their first use
  std::map<std::tuple<RegKind, Special, uint64_t>, Reg> presets_;
  std::map<std::string_view, Placement> placed_;
  std::map<std::pair<int, uint64_t>, uint64_t> transfer_slots_;
  std::map<uint32_t, uint32_t> files_;
  uint32_t dynamic_alignment_ = 16;
  uint64_t shared_end_ = 0;
};

}  // namespace kernelproof::sim::ptx
