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

ptx::LoadedModule& PtxLibrary::loaded(Machine& machine) {
  try {
    if (!module_) module_ = std::make_unique<ptx::LoadedModule>(machine.memory, image_);
  } catch (const Error& error) {
    file_refusal(machine, error, "");
    throw;
  }
  return *module_;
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

Work PtxKernel::prepare(Machine& machine, int device, Dim3 grid, Dim3 block,
                        uint64_t dynamic_shared, void* const* arguments) const {
  machine.check_shape(grid, block);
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

  std::vector<uint8_t> parameters(code->parameter_bytes);
  for (const ptx::Parameter& parameter : code->parameters) {
    require(arguments && *arguments, Status::InvalidValue, "an argument is missing");
    std::memcpy(parameters.data() + parameter.offset, *arguments++, parameter.bytes);
  }
  const ptx::LoadedModule& module = loaded(machine);
  machine.journal.add_image(module.id, module.module.source);

  const uint32_t shared =
      dynamic_shared ? code->dynamic_shared_base + dynamic_shared : code->static_shared_bytes;
  // The library owns the kernel's variables, so the work keeps it.
  return [&machine, device, code, keep = library, shape = LaunchShape{grid, block, shared},
          parameters = std::move(parameters)] {
    machine.execute(device, code->listing, shape, [&](BlockContext& context) {
      return ptx::make_block_runner(context, *code, parameters);
    });
  };
}

}  // namespace kernelproof::sim::api
