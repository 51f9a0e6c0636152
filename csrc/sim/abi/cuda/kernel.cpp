#include "sim/abi/cuda/kernel.h"

#include <dlfcn.h>
#include "sim/abi/cuda/chip.h"

#include "sim/machine/text.h"
#include "sim/ptx/run/cluster_runner.h"

namespace kernelproof::sim::abi {

std::shared_ptr<Library> make_ptx_library(std::string_view image) {
  return std::make_shared<PtxLibrary>(image);
}

std::unique_ptr<ptx::LoadedModule> PtxLibrary::read(Machine& machine,
                                                    std::string_view image) const {
  Dl_info owner;
  if (dladdr(image.data(), &owner) && std::strstr(owner.dli_fname, "/libtorch_cuda")) {
    throw Error(Status::NotSupported,
                "the simulator lacks this kernel of torch's, which ships without PTX and was "
                "launched by something other than a dense tensor's operator");
  }
  const int capability = machine.chip(Vendor::Nvidia).generation;
  return std::make_unique<ptx::LoadedModule>(machine.memory, ptx::code_in(image, capability));
}

std::unique_ptr<Kernel> PtxLibrary::make_kernel(std::string symbol) {
  return std::make_unique<PtxKernel>(shared_from_this(), std::move(symbol));
}

std::shared_ptr<const ptx::Program> PtxKernel::program(Machine& machine, int device) const {
  ptx::LoadedModule& module = loaded(machine);
  try {
    return module.program(device, symbol);
  } catch (const Error& error) {
    file_refusal(machine, error, demangled(symbol));
    throw;
  }
}

uint32_t PtxKernel::registers(Machine& machine) const {
  const auto& known = loaded(machine).registers;
  return known.count(symbol) ? known.at(symbol) : 0;
}

uint32_t PtxKernel::max_threads(Machine& machine, int device) const {
  return std::min(program(machine, device)->max_threads,
                  warps_that_fit(registers(machine)) * nvidia_chip().model.warp_size);
}

uint32_t PtxKernel::max_dynamic_shared(Machine& machine, int device) const {
  if (dynamic_shared_limits.count(device)) return dynamic_shared_limits.at(device);
  return kDefaultSharedBytes - program(machine, device)->static_shared_bytes;
}

std::vector<Kernel::Parameter> PtxKernel::parameters(Machine& machine, int device) const {
  std::vector<Parameter> places;
  for (const ptx::Parameter& parameter : program(machine, device)->parameters) {
    places.push_back({parameter.offset, parameter.bytes});
  }
  return places;
}

Habits PtxKernel::habits(Machine& machine, int device) const {
  return program(machine, device)->listing->habits;
}

uint32_t PtxKernel::occupancy(Machine& machine, int device, uint32_t threads,
                              uint64_t dynamic_shared) const {
  if (threads > max_threads(machine, device)) return 0;
  if (dynamic_shared > max_dynamic_shared(machine, device)) return 0;
  const uint64_t shared = dynamic_shared + program(machine, device)->static_shared_bytes;
  const uint32_t warps =
      (threads + nvidia_chip().model.warp_size - 1) / nvidia_chip().model.warp_size;
  return std::min(nvidia_chip().model.resident_blocks(threads, shared),
                  warps_that_fit(registers(machine)) / warps);
}

void PtxKernel::check_limits(Machine& machine, int device, Dim3 block,
                             uint64_t dynamic_shared) const {
  const std::shared_ptr<const ptx::Program> code = program(machine, device);
  if (block.volume() > code->max_threads) {
    throw Error(Status::InvalidValue, text({"the kernel's launch bounds allow ", code->max_threads,
                                            " threads a block, not ", block.volume()}));
  }
  if (block.volume() > max_threads(machine, device)) {
    throw Error(Status::LaunchOutOfResources, text({block.volume(), " threads of ",
                                                    registers(machine), " registers do not fit"}));
  }
  if (const auto& wanted = code->required_block;
      wanted && (wanted->x != block.x || wanted->y != block.y || wanted->z != block.z)) {
    throw Error(Status::InvalidValue, text({"the kernel requires a block of (", wanted->x, ", ",
                                            wanted->y, ", ", wanted->z, ")"}));
  }
  if (const uint32_t limit = max_dynamic_shared(machine, device); dynamic_shared > limit) {
    throw Error(
        Status::InvalidValue,
        text({dynamic_shared, " bytes of dynamic shared memory exceed the kernel's limit of ",
              limit, ", which cudaFuncSetAttribute raises"}));
  }
}

Dim3 PtxKernel::cluster_of(const ptx::Program& code, Dim3 grid, std::optional<Dim3> given) const {
  const Dim3 size = code.required_cluster.value_or(given.value_or(Dim3{}));
  const auto refuse = [&](const std::string& why) {
    const Dim3 asked = given.value_or(size);
    throw Error(Status::InvalidClusterSize,
                text({"a cluster of (", asked.x, ", ", asked.y, ", ", asked.z, ") ", why}));
  };
  if (!size.volume()) refuse("is empty");
  if (given && !(given->fits(size) && size.fits(*given)))
    refuse("is not the one that the kernel requires");
  require(size.volume() == 1 || nvidia_chip().generation >= 90, Status::InvalidConfiguration,
          "clusters need --chip h100");
  if (!size.fits(grid) || grid.x % size.x || grid.y % size.y || grid.z % size.z) {
    refuse("does not divide the grid");
  }
  if (size.volume() > most_ranks()) refuse(text({"has more than ", most_ranks(), " blocks"}));
  return size;
}

Work PtxKernel::prepare(Machine& machine, int device, Dim3 grid, Dim3 block,
                        uint64_t dynamic_shared, void* const* values, Manner manner) const {
  LaunchShape shape{grid, block};
  const bool cooperative = manner.is_cooperative;
  check_shape(nvidia_chip().model, shape.grid, shape.block);
  check_limits(machine, device, shape.block, dynamic_shared);
  if (cooperative) {
    const uint32_t blocks = occupancy(machine, device, shape.block.volume(), dynamic_shared);
    require(shape.grid.volume() <= blocks * nvidia_chip().model.multiprocessors,
            Status::CooperativeLaunchTooLarge, "the device cannot hold all the blocks at once");
  }

  const std::shared_ptr<const ptx::Program> code = program(machine, device);
  shape.cluster = cluster_of(*code, grid, manner.cluster);
  ptx::Arguments arguments{std::vector<uint8_t>(code->parameter_bytes), uint32_t(dynamic_shared)};
  for (const ptx::Parameter& parameter : code->parameters) {
    require(values && *values, Status::InvalidValue, "an argument is missing");
    std::memcpy(arguments.parameters.data() + parameter.offset, *values++, parameter.bytes);
  }
  const ptx::LoadedModule& module = loaded(machine);
  machine.journal.add_image(module.id, module.module.source);
  shape.shared_bytes =
      dynamic_shared ? code->dynamic_shared_base + dynamic_shared : code->static_shared_bytes;

  // The library owns the kernel's variables, so the work keeps it.
  return [&machine, device, code, keep = library, shape, cooperative,
          arguments = std::move(arguments)]() mutable {
    AddressSpace& memory = machine.memory;
    if (cooperative) {
      arguments.grid_workspace = memory.allocate(MemoryKind::Device, device, kGridWorkspaceBytes);
      memory.fill(arguments.grid_workspace, 0, kGridWorkspaceBytes);
    }
    machine.execute(
        {device, machine.chip(Vendor::Nvidia).model, code->listing, shape, arguments.parameters},
        [&](BlockContext& context) { return ptx::make_cluster_runner(context, *code, arguments); });
    if (cooperative) memory.release(*memory.find(arguments.grid_workspace));
  };
}

}  // namespace kernelproof::sim::abi
