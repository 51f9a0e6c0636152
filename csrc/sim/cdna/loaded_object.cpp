#include "sim/cdna/loaded_object.h"

#include "sim/cdna/object/bundle.h"

namespace kernelproof::sim::cdna {

LoadedObject::LoadedObject(const Chip& chip, AddressSpace& memory, std::string_view image)
    : chip_(chip),
      memory_(memory),
      file_(code_for(chip, image)),
      elf_(file_),
      kernels_(read_kernels(elf_)) {}

LoadedObject::~LoadedObject() {
  for (const auto& placed : bases_) {
    if (const Allocation* allocation = memory_.find(placed.second)) memory_.release(*allocation);
  }
}

std::vector<std::string> LoadedObject::kernel_names() const {
  std::vector<std::string> names;
  for (const auto& known : kernels_) names.emplace_back(known.first);
  return names;
}

const KernelInfo& LoadedObject::kernel(std::string_view name) const {
  if (const auto found = kernels_.find(name); found != kernels_.end()) return found->second;
  constexpr size_t kMostNamed = 16;
  std::string others;
  size_t named = 0;
  for (const auto& other : kernels_) {
    if (named++ < kMostNamed) others += text({others.empty() ? "" : ", ", other.first});
  }
  throw Error(Status::SymbolNotFound,
              text({"the code object has no kernel `", name, "`. It has ", named ? others : "none",
                    named > kMostNamed ? " and more" : ""}));
}

const Program& LoadedObject::program(std::string_view name) {
  const KernelInfo& info = kernel(name);
  std::unique_ptr<Program>& program = programs_[info.name];
  if (!program) {
    program = decode(chip_, elf_, info);
    if (!sources_) sources_.emplace(elf_);
    sources_->annotate(*program->listing);
  }
  return *program;
}

uint64_t LoadedObject::base(int device) {
  if (const auto found = bases_.find(device); found != bases_.end()) return found->second;
  const uint64_t base = memory_.allocate(MemoryKind::Device, device, elf_.memory.size() + 1);
  memory_.copy(base, reinterpret_cast<uint64_t>(elf_.memory.data()), elf_.memory.size());
  for (const Relocation& relocation : elf_.relocations) {
    const uint64_t target = base + relocation.target;
    memory_.copy(base + relocation.place, reinterpret_cast<uint64_t>(&target), sizeof target);
  }
  return bases_[device] = base;
}

AddressRange LoadedObject::variable(int device, std::string_view name) {
  const auto found = elf_.symbols.find(name);
  require(found != elf_.symbols.end() && !found->second.is_function, Status::InvalidSymbol,
          "the code object has no such variable");
  const uint64_t begin = base(device) + found->second.address;
  return {begin, begin + found->second.size};
}

}  // namespace kernelproof::sim::cdna
