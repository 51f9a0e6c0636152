// PTX as the runtime knows it, and the limits on launching it.
#pragma once

#include "sim/abi/common/vendor.h"
#include "sim/ptx/loaded_module.h"

namespace kernelproof::sim::abi {

class PtxLibrary final : public LibraryOf<ptx::LoadedModule> {
 public:
  using LibraryOf::LibraryOf;
  std::unique_ptr<Kernel> make_kernel(std::string symbol) override;

 private:
  std::unique_ptr<ptx::LoadedModule> read(Machine& machine, std::string_view image) const override;
};

class PtxKernel final : public Kernel {
 public:
  using Kernel::Kernel;

  // Files a finding, and throws, if the kernel cannot be compiled.
  std::shared_ptr<const ptx::Program> program(Machine& machine, int device) const;
  uint32_t registers(Machine& machine) const;  // 0 if the image has no machine code
  uint32_t max_threads(Machine& machine, int device) const;
  uint32_t max_dynamic_shared(Machine& machine, int device) const;
  // How many blocks one multiprocessor holds at a time.
  uint32_t occupancy(Machine& machine, int device, uint32_t threads, uint64_t dynamic_shared) const;

  std::vector<Parameter> parameters(Machine& machine, int device) const override;
  Habits habits(Machine& machine, int device) const override;
  Work prepare(Machine& machine, int device, Dim3 grid, Dim3 block, uint64_t dynamic_shared,
               void* const* arguments, Manner manner) const override;
  uint32_t most_ranks() const { return allows_large_clusters ? 16 : 8; }

  bool allows_large_clusters = false;

 private:
  void check_limits(Machine& machine, int device, Dim3 block, uint64_t dynamic_shared) const;
  Dim3 cluster_of(const ptx::Program& code, Dim3 grid, std::optional<Dim3> given) const;
  ptx::LoadedModule& loaded(Machine& machine) const {
    return static_cast<PtxLibrary&>(*library).loaded(machine, symbol);
  }
};

}  // namespace kernelproof::sim::abi
