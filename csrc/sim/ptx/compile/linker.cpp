#include "sim/ptx/compile/linker.h"

#include "sim/machine/text.h"
#include "sim/ptx/compile/block_order.h"
#include "sim/ptx/compile/copy_removal.h"
#include "sim/ptx/compile/flag_uses.h"
#include "sim/ptx/compile/function_builder.h"
#include "sim/ptx/compile/load_uses.h"
#include "sim/ptx/compile/register_allocation.h"
#include "sim/ptx/compile/replicas.h"
#include "sim/ptx/compile/strong_accesses.h"
#include "sim/ptx/hopper/held_registers.h"

namespace kernelproof::sim::ptx {
namespace {

// What ptxas allows at sm_80.
constexpr uint32_t kMaxParameterBytes = 32764;
constexpr uint32_t kMaxStaticSharedBytes = 48 << 10;
constexpr uint32_t kMaxLocalBytes = 512 << 10;

// Shared variables lie apart, so that an index beyond one does not reach the next.
constexpr uint64_t kSharedGapBytes = 1024, kRowOfBanks = 128, kSwizzleRepeat = 1024,
                   kMaxSharedAddress = 1 << 20;
constexpr uint64_t kReservedSharedBytes = 1024;

uint64_t round_up(uint64_t value, uint64_t alignment) {
  return (value + alignment - 1) & -alignment;
}

uint64_t reserve(uint32_t& used, const Variable& variable, uint32_t limit, const char* what) {
  const uint64_t offset = round_up(used, variable.alignment);
  if (offset + variable.bytes > limit) {
    malformed(variable.line, text({"`", variable.name, "` takes the ", what, " to ",
                                   offset + variable.bytes, " bytes; the limit is ", limit}));
  }
  used = offset + variable.bytes;
  return offset;
}

}  // namespace

Program compile(const Module& module, const VariableAddresses& addresses, const Function& kernel) {
  return Linker(module, addresses).link(kernel);
}

Program Linker::link(const Function& kernel) {
  if (const Token& directive = kernel.lacking; !directive.text.empty()) {
    unsupported(directive.line, text({"the directive `", directive.text, "`"}));
  }
  new_register(RegKind::Narrow, false);  // kZero
  program.listing->symbol = kernel.name;
  program.listing->name = demangled(program.listing->symbol);
  program.max_threads = kernel.max_threads;
  program.required_block = kernel.required_block;
  program.required_cluster = kernel.required_cluster;
  program.target = module.target;

  program.entry = FunctionBuilder(*this, kernel, 0).build();
  const uint32_t kernel_frame_bytes = program.local_bytes;
  for (size_t done = 0; done < functions_.size(); ++done) {
    const uint32_t index = functions_[done];
    program.function_entries[kFunctionWindow + index] =
        FunctionBuilder(*this, module.functions[index], done + 1).build();
  }
  program.dynamic_shared_base = round_up(program.static_shared_bytes, dynamic_alignment_);
  program.frame_bytes = round_up(program.local_bytes - kernel_frame_bytes, kMaxAccessBytes);
  program.dynamic_shared_address = round_up(shared_end_, dynamic_alignment_);
  if (program.target >= 90) {
    program.dynamic_shared_address =
        round_up(shared_end_, kSwizzleRepeat) + program.dynamic_shared_base % kSwizzleRepeat;
  }
  order_blocks(program);
  program.listing->habits.can_await_grid = program.target >= 90;
  settle_strong_accesses(program);
  trace_flag_uses(program);
  guard_held_registers(program);
  remove_copies(program);
  find_replicas(program);
  trace_load_uses(program);
  allocate_registers(program, is_temporary_);
  return std::move(program);
}

Reg Linker::new_register(RegKind kind, bool temporary) {
  program.kinds.push_back(kind);
  is_temporary_.push_back(temporary);
  return program.kinds.size() - 1;
}

Reg Linker::preset(RegKind kind, Special source, uint64_t value) {
  if (kind == RegKind::Narrow) value = uint32_t(value);
  Reg& reg = presets_[{kind, source, value}];
  if (!reg) program.presets.push_back({reg = new_register(kind, false), source, value});
  return reg;
}

uint32_t Linker::file_index(uint32_t number) {
  std::vector<std::string>& files = program.listing->files;
  const auto [entry, is_new] = files_.emplace(number, files.size());
  if (is_new) files.push_back(module.files.count(number) ? module.files.at(number) : "?");
  return entry->second;
}

uint32_t Linker::add_site(Site site) {
  site.source.file = file_index(site.source.file);
  site.caller.file = file_index(site.caller.file);
  program.listing->sites.push_back(std::move(site));
  return program.listing->sites.size() - 1;
}

// The variable keeps the banks, and the swizzle, that it has at `offset`.
uint64_t Linker::set_apart(uint64_t offset, const Variable& variable) {
  const uint64_t period = program.target >= 90 ? kSwizzleRepeat : kRowOfBanks;
  const uint64_t address =
      round_up(round_up(shared_end_, period) + offset % period, variable.alignment);
  if (address > kMaxSharedAddress) malformed(variable.line, "there are too many shared variables");
  program.shared_variables.push_back({address, address + variable.bytes});
  shared_end_ = address + variable.bytes + kSharedGapBytes;
  return address;
}

uint64_t Linker::reserved_shared_memory() {
  if (!program.reserved_shared.end) {
    set_apart(0, {{}, Space::Shared, Type::B8, 0, kMaxAccessBytes, kReservedSharedBytes});
    program.reserved_shared = program.shared_variables.back();
  }
  return program.reserved_shared.begin;
}

Placement Linker::place(const Variable& variable, Space space) {
  if (!variable.initial.empty()) malformed(variable.line, "this variable cannot have a value");
  Placement placement{space, 0, variable.bytes};
  if (space == Space::Param) {
    placement.address =
        reserve(program.parameter_bytes, variable, kMaxParameterBytes, "parameters");
    program.parameters.push_back({uint32_t(placement.address), uint32_t(variable.bytes)});
  } else if (space == Space::Local) {
    placement.address = reserve(program.local_bytes, variable, kMaxLocalBytes, "local memory");
  } else if (space == Space::Shared && variable.external) {
    dynamic_alignment_ = std::max(dynamic_alignment_, variable.alignment);
    placement.base = Special::DynamicSharedBase;
  } else if (space == Space::Shared) {
    const uint64_t offset = reserve(program.static_shared_bytes, variable, kMaxStaticSharedBytes,
                                    "static shared memory");
    placement.address = set_apart(offset, variable);
  } else {
    unsupported(variable.line, "global and constant variables inside a function");
  }
  return placement;
}

std::optional<Placement> Linker::find(std::string_view name, uint32_t line) {
  if (const auto known = placed_.find(name); known != placed_.end()) return known->second;
  const auto remember = [&](Placement placement) { return placed_[name] = placement; };
  const auto external = [&] {
    unsupported(line,
                text({"`", demangled(std::string(name)), "`, which this module does not define"}));
  };

  if (const auto found = module.variables.find(name); found != module.variables.end()) {
    const Variable& variable = found->second;
    if (variable.space == Space::Shared) return remember(place(variable, Space::Shared));
    if (variable.external) external();
    return remember({variable.space, addresses_.at(name), variable.bytes});
  }
  if (const auto found = module.function_index.find(name); found != module.function_index.end()) {
    const Function& function = module.functions[found->second];
    if (function.is_kernel) unsupported(line, "launching kernels from the device");
    if (function.body.empty()) external();
    functions_.push_back(found->second);
    return remember({Space::Generic, kFunctionWindow + found->second});
  }
  return {};
}

void Linker::link_address_taken_functions() {
  for (const auto& [name, variable] : module.variables) {
    for (const Relocation& relocation : variable.relocations) {
      const auto found = module.function_index.find(relocation.symbol);
      if (found != module.function_index.end() && !module.functions[found->second].body.empty()) {
        find(relocation.symbol, variable.line);
      }
    }
  }
}

uint64_t Linker::transfer_slot(int index, uint64_t bytes, uint32_t line) {
  const auto [slot, is_new] = transfer_slots_.emplace(std::pair(index, bytes), 0);
  if (is_new) {
    slot->second =
        place({"an argument", Space::Local, Type::B8, line, 8, bytes}, Space::Local).address;
  }
  return slot->second;
}

}  // namespace kernelproof::sim::ptx
