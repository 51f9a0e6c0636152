// Device code as the runtime knows it, and the limits on launching it.
#pragma once

#include "sim/machine/machine.h"
#include "sim/ptx/loaded_module.h"

namespace kernelproof::sim::cuda {

// An image is read when it is first needed, so code that never runs cannot stop a program.
class Library {
 public:
  explicit Library(std::string_view image) : image_(image) {}

  // Files a finding, and throws, if the image cannot be read.
  ptx::LoadedModule& loaded(Machine& machine);
  void forget_device(int device) {
    if (module_) module_->forget_device(device);
  }

 private:
  std::string_view image_;
  std::unique_ptr<ptx::LoadedModule> module_;
};

class Kernel {
 public:
  Kernel(std::shared_ptr<Library> library, std::string symbol)
      : library(std::move(library)), symbol(std::move(symbol)) {}

  // Files a finding, and throws, if the kernel cannot be compiled.
  std::shared_ptr<const ptx::Program> program(Machine& machine, int device) const;
  uint32_t registers(Machine& machine) const;  // 0 if the image has no machine code
  uint32_t max_threads(Machine& machine, int device) const;
  uint32_t max_dynamic_shared(Machine& machine, int device) const;

  // Checks the launch, copies the arguments, and returns the work of running it.
  Work prepare(Machine& machine, int device, Dim3 grid, Dim3 block, uint64_t dynamic_shared,
               void* const* arguments) const;

  const std::shared_ptr<Library> library;
  const std::string symbol;
  std::map<int, uint32_t> dynamic_shared_limits;  // by device, where cudaFuncSetAttribute set one
};

}  // namespace kernelproof::sim::cuda
