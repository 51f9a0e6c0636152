// AMD code objects as the runtime knows them, and the limits on launching their kernels.
#pragma once

#include "sim/abi/common/runtime.h"
#include "sim/cdna/loaded_object.h"

namespace kernelproof::sim::abi {

inline const Chip& amd_chip() { return runtime().machine.chip(Vendor::Amd); }

class CdnaLibrary final : public LibraryOf<cdna::LoadedObject> {
 public:
  using LibraryOf::LibraryOf;
  std::unique_ptr<Kernel> make_kernel(std::string symbol) override;

  // Kernels reach a managed variable through a pointer of its name.
  std::map<std::string, uint64_t> managed_addresses;

 private:
  std::unique_ptr<cdna::LoadedObject> read(Machine& machine,
                                           std::string_view image) const override {
    return std::make_unique<cdna::LoadedObject>(amd_chip(), machine.memory, image);
  }
};

class CdnaKernel final : public Kernel {
 public:
  using Kernel::Kernel;

  // Files a finding, and throws, if the kernel cannot be decoded.
  const cdna::Program& program(Machine& machine) const;
  uint32_t max_dynamic_shared(Machine& machine) const;

  std::vector<Parameter> parameters(Machine& machine, int device) const override;
  Habits habits(Machine& machine, int) const override { return program(machine).listing->habits; }
  Work prepare(Machine& machine, int device, Dim3 grid, Dim3 block, uint64_t dynamic_shared,
               void* const* arguments, Manner manner) const override;

 private:
  CdnaLibrary& own_library() const { return static_cast<CdnaLibrary&>(*library); }
};

inline CdnaKernel& cdna_kernel(Runtime& hip, const void* handle) {
  auto* kernel = dynamic_cast<CdnaKernel*>(&hip.kernel(handle));
  require(kernel, Status::InvalidDeviceFunction, "the function is not a HIP kernel");
  return *kernel;
}

}  // namespace kernelproof::sim::abi
