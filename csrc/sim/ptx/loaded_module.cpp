#include "sim/ptx/loaded_module.h"

#include "sim/machine/text.h"

namespace kernelproof::sim::ptx {

constexpr size_t kMaxListedLetters = 400;

LoadedModule::LoadedModule(AddressSpace& memory, const Code& code)
    : module(code),
      id(std::hash<std::string>()(module.source)),
      registers(code.registers),
      memory_(memory) {}

LoadedModule::~LoadedModule() {
  for (const auto& device : devices_) release(device.second.addresses);
  release(managed_);
}

void LoadedModule::release(const VariableAddresses& addresses) {
  for (const auto& variable : addresses) {
    if (const Allocation* allocation = memory_.find(variable.second)) memory_.release(*allocation);
  }
}

std::vector<std::string> LoadedModule::kernel_names() const {
  std::vector<std::string> names;
  for (const Function& function : module.functions) {
    if (function.is_kernel && !function.body.empty()) names.emplace_back(function.name);
  }
  return names;
}

const Function& LoadedModule::kernel(std::string_view name) const {
  const auto found = module.function_index.find(name);
  if (found != module.function_index.end()) {
    const Function& function = module.functions[found->second];
    if (function.is_kernel && !function.body.empty()) return function;
  }
  std::string others;
  for (const std::string& other : kernel_names()) {
    if (others.size() > kMaxListedLetters) break;
    others += text({others.empty() ? "; it has `" : ", `", other, "`"});
  }
  throw Error(Status::SymbolNotFound, text({"the PTX has no kernel `", name, "`", others}));
}

std::shared_ptr<const Program> LoadedModule::program(int device, std::string_view name) {
  const Function& function = kernel(name);
  OnDevice& state = on(device);
  std::shared_ptr<const Program>& program = state.programs[function.name];
  if (!program) {
    program = std::make_shared<Program>(compile(module, state.addresses, function));
    program->listing->image = id;
  }
  return program;
}

AddressRange LoadedModule::variable(int device, std::string_view name) {
  const VariableAddresses& addresses = on(device).addresses;
  const auto found = addresses.find(name);
  require(found != addresses.end(), Status::InvalidSymbol, "the PTX has no such variable");
  return {found->second, found->second + module.variables.at(name).bytes};
}

LoadedModule::OnDevice& LoadedModule::on(int device) {
  if (const auto found = devices_.find(device); found != devices_.end()) return found->second;
  // Managed variables are made once, and belong to no device.
  OnDevice state{managed_};
  VariableAddresses fresh;
  try {
    for (const auto& [name, variable] : module.variables) {
      if (variable.space == Space::Shared || variable.external || managed_.count(name)) continue;
      const uint64_t bytes = std::max<uint64_t>(variable.bytes, 1);
      state.addresses[name] = fresh[name] =
          variable.managed ? memory_.allocate(MemoryKind::Managed, -1, bytes)
                           : memory_.allocate(MemoryKind::Device, device, bytes);
    }
    for (const auto& placed : fresh) {
      initialise(module.variables.at(placed.first), state.addresses);
    }
  } catch (...) {
    release(fresh);
    throw;
  }
  for (const auto& placed : fresh) {
    if (module.variables.at(placed.first).managed) managed_.insert(placed);
  }
  return devices_[device] = std::move(state);
}

void LoadedModule::initialise(const Variable& variable, const VariableAddresses& addresses) {
  const uint64_t address = addresses.at(variable.name);
  Allocation& allocation = *memory_.find(address);
  allocation.set_initialised(address, variable.bytes);  // it starts as zeros
  uint8_t* const bytes = allocation.at(address);
  std::copy(variable.initial.begin(), variable.initial.end(), bytes);

  for (const Relocation& relocation : variable.relocations) {
    uint64_t target = relocation.addend;
    if (addresses.count(relocation.symbol)) {
      target += addresses.at(relocation.symbol);
    } else if (module.function_index.count(relocation.symbol)) {
      target += kFunctionWindow + module.function_index.at(relocation.symbol);
    } else {
      malformed(variable.line, text({"the address of `", relocation.symbol, "` is not known"}));
    }
    const int count = relocation.byte < 0 ? 8 : 1, first = std::max(relocation.byte, 0);
    for (int byte = 0; byte < count; ++byte) {
      bytes[relocation.offset + byte] = target >> 8 * (first + byte);
    }
  }
}

}  // namespace kernelproof::sim::ptx
