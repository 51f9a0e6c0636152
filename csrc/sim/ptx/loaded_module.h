// A module as the devices hold it: its variables, and its kernels once they are compiled.
#pragma once

#include "sim/machine/address_space.h"
#include "sim/ptx/compile/linker.h"

namespace kernelproof::sim::ptx {

class LoadedModule {
 public:
  // Throws if the code cannot be read.
  LoadedModule(AddressSpace& memory, const Code& code);
  ~LoadedModule();

  std::vector<std::string> kernel_names() const;
  const Function& kernel(std::string_view name) const;
  std::shared_ptr<const Program> program(int device, std::string_view name);
  AddressRange variable(int device, std::string_view name);
  // After a reset, which has freed the device's memory.
  void forget_device(int device) { devices_.erase(device); }

  const Module module;
  const uint64_t id;  // a hash of the text, so equal in every process
  // By kernel: the registers that a thread of its machine code takes, if the image says.
  const std::map<std::string, uint32_t, std::less<>> registers;

 private:
  struct OnDevice {
    VariableAddresses addresses;
    std::map<std::string_view, std::shared_ptr<const Program>> programs;
  };

  OnDevice& on(int device);
  void initialise(const Variable& variable, const VariableAddresses& addresses);
  void release(const VariableAddresses& addresses);

  AddressSpace& memory_;
  std::map<int, OnDevice> devices_;
  VariableAddresses managed_;
};

}  // namespace kernelproof::sim::ptx
