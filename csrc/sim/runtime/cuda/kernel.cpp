#include "sim/runtime/cuda/kernel.h"

#include "sim/machine/text.h"
#include "sim/ptx/parse/fatbin.h"
#include "sim/ptx/run/block_runner.h"
#include "sim/runtime/cuda/chip.h"

namespace kernelproof::sim::api {

std::string_view image_at(const void* start) { return ptx::image_at(start); }

std::shared_ptr<Library> make_library(std::string_view image) {
  return std::make_shared<PtxLibrary>(image);
}

std::unique_ptr<Kernel> make_kernel(std::shared_ptr<Library> library, std::string symbol) {
  return std::make_unique<PtxKernel>(std::move(library), std::move(symbol));
}

std::shared_ptr<const ptx::Program> PtxKernel::program(Machine& machine, int device) const {
  ptx::LoadedModule& module = loaded(machine);
  try {
    return module.program(device, symbol);
  } catch (const Error& error) {
    file_refusal(machine, error, demangled(symbol));
    // Nothing later may run as if this kernel had.
    if (error.status == Status::NotSupported) machine.fail(device, error);
    throw;
  }
}

uint32_t PtxKernel::registers(Machine& machine) const {
  const auto& known = loaded(machine).registers;
  return known.count(symbol) ? known.at(symbol) : 0;
}

uint32_t PtxKernel::max_threads(Machine& machine, int device) const {
  return std::min(program(machine, device)->max_threads,
                  warps_that_fit(registers(machine)) * kChip.warp_size);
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

uint32_t PtxKernel::occupancy(Machine& machine, int device, uint32_t threads,
                              uint64_t dynamic_shared) const {
  if (threads > max_threads(machine, device)) return 0;
  if (dynamic_shared > max_dynamic_shared(machine, device)) return 0;
  const uint64_t shared = dynamic_shared + program(machine, device)->static_shared_bytes;
  const uint32_t warps = (threads + kChip.warp_size - 1) / kChip.warp_size;
  return std::min(kChip.resident_blocks(threads, shared),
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

Work PtxKernel::work_of(Machine& machine, int device, LaunchShape shape, uint64_t dynamic_shared,
                        void* const* values, bool cooperative) const {
  machine.check_shape(shape.grid, shape.block);
  check_limits(machine, device, shape.block, dynamic_shared);
  if (cooperative) {
    const uint32_t blocks = occupancy(machine, device, shape.block.volume(), dynamic_shared);
    require(shape.grid.volume() <= blocks * kChip.multiprocessors,
            Status::CooperativeLaunchTooLarge, "the device cannot hold all the blocks at once");
  }

  const std::shared_ptr<const ptx::Program> code = program(machine, device);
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
    machine.execute(device, code->listing, shape, [&](BlockContext& context) {
      return ptx::make_block_runner(context, *code, arguments);
    });
    if (cooperative) memory.release(*memory.find(arguments.grid_workspace));
  };
}

}  // namespace kernelproof::sim::api
