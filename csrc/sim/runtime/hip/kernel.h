// AMD code objects as the runtime knows them, and the limits on launching their kernels.
#pragma once

#include "sim/cdna/loaded_object.h"
#include "sim/runtime/api/runtime.h"

namespace kernelproof::sim::api {

// The one that every device of this process is.
const cdna::Chip& chip();

class CdnaLibrary final : public LibraryOf<cdna::LoadedObject> {
 public:
  using LibraryOf::LibraryOf;

  // Kernels reach a managed variable through a pointer of its name.
  std::map<std::string, uint64_t> managed_addresses;

 private:
  std::unique_ptr<cdna::LoadedObject> read(Machine& machine,
                                           std::string_view image) const override {
    return std::make_unique<cdna::LoadedObject>(chip(), machine.memory, image);
  }
};

class CdnaKernel final : public Kernel {
 public:
  using Kernel::Kernel;

  // Files a finding, and throws, if the kernel cannot be decoded.
  const cdna::Program& program(Machine& machine) const;
  uint32_t max_dynamic_shared(Machine& machine) const;

  std::vector<Parameter> parameters(Machine& machine, int device) const override;
  Work prepare(Machine& machine, int device, Dim3 grid, Dim3 block, uint64_t dynamic_shared,
               void* const* arguments) const override;

 private:
  CdnaLibrary& own_library() const { return static_cast<CdnaLibrary&>(*library); }
};

inline CdnaKernel& cdna_kernel(Runtime& hip, const void* handle) {
  return static_cast<CdnaKernel&>(hip.kernel(handle));
}

}  // namespace kernelproof::sim::api
