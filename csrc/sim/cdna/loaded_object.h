// A code object as the devices hold it.
#pragma once

#include "sim/cdna/object/source_map.h"
#include "sim/cdna/program.h"
#include "sim/machine/address_space.h"

namespace kernelproof::sim::cdna {

class LoadedObject {
 public:
  // `image` is a code object or a bundle, and is copied. Throws if it cannot be read.
  LoadedObject(const Chip& chip, AddressSpace& memory, std::string_view image);
  ~LoadedObject();

  std::vector<std::string> kernel_names() const;
  const KernelInfo& kernel(std::string_view name) const;
  const Program& program(std::string_view name);
  // Where its address 0 is on the device.
  uint64_t base(int device);
  AddressRange variable(int device, std::string_view name);
  // After a reset, which has freed the device's memory.
  void forget_device(int device) { bases_.erase(device); }

 private:
  const Chip& chip_;
  AddressSpace& memory_;
  const std::string file_;
  const CodeObject elf_;
  const std::map<std::string_view, KernelInfo> kernels_;
  std::optional<SourceMap> sources_;
  std::map<std::string_view, std::unique_ptr<Program>> programs_;
  std::map<int, uint64_t> bases_;
};

}  // namespace kernelproof::sim::cdna
