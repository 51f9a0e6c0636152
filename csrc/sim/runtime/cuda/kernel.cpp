#include "sim/runtime/cuda/kernel.h"

#include "sim/machine/text.h"
#include "sim/ptx/run/block_runner.h"
#include "sim/runtime/cuda/chip.h"

namespace kernelproof::sim::cuda {
namespace {

void file_refusal(Machine& machine, const Error& error, const std::string& kernel) {
  const bool lacking = error.status == Status::NotSupported;
  machine.journal.add(
      Finding{lacking ? FindingKind::Unsupported : FindingKind::BadImage, error.what(), kernel});
}

}  // namespace

ptx::LoadedModule& Library::loaded(Machine& machine) {
  try {
    if (!module_) module_ = std::make_unique<ptx::LoadedModule>(machine.memory, image_);
  } catch (const Error& error) {
    file_refusal(machine, error, "");
    throw;
  }
  return *module_;
}

std::shared_ptr<const ptx::Program> Kernel::program(Machine& machine, int device) const {
  ptx::LoadedModule& module = library->loaded(machine);
  try {
    return module.program(device, symbol);
  } catch (const Error& error) {
    file_refusal(machine, error, demangled(symbol));
    // Nothing later may run as if this kernel had.
    if (error.status == Status::NotSupported) machine.fail(device, error);
    throw;
  }
}

uint32_t Kernel::registers(Machine& machine) const {
  const auto& known = library->loaded(machine).registers;
  return known.count(symbol) ? known.at(symbol) : 0;
}

uint32_t Kernel::max_threads(Machine& machine, int device) const {
  return std::min(program(machine, device)->max_threads,
                  warps_that_fit(registers(machine)) * kChip.warp_size);
}

uint32_t Kernel::max_dynamic_shared(Machine& machine, int device) const {
  if (dynamic_shared_limits.count(device)) return dynamic_shared_limits.at(device);
  return kDefaultSharedBytes - program(machine, device)->static_shared_bytes;
}

Work Kernel::prepare(Machine& machine, int device, Dim3 grid, Dim3 block, uint64_t dynamic_shared,
                     void* const* arguments) const {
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
  const ptx::LoadedModule& module = library->loaded(machine);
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

}  // namespace kernelproof::sim::cuda
