#include "sim/abi/hip/kernel.h"

#include "sim/abi/common/runtime.h"

#include "sim/cdna/run/block_runner.h"

namespace kernelproof::sim::abi {
namespace {

void check_launch(const cdna::KernelInfo& kernel, Dim3 grid, Dim3 block) {
  for (const auto side : {&Dim3::x, &Dim3::y, &Dim3::z}) {
    require(uint64_t{grid.*side} * block.*side <= UINT32_MAX, Status::InvalidConfiguration,
            "a side of the grid has 2^32 threads or more");
  }
  if (block.volume() > kernel.max_threads) {
    throw Error(Status::LaunchFailure,
                text({"the kernel's launch bounds allow ", kernel.max_threads,
                      " threads a block, not ", block.volume()}));
  }
  if (const auto& wanted = kernel.required_block;
      wanted && (wanted->x != block.x || wanted->y != block.y || wanted->z != block.z)) {
    throw Error(Status::InvalidValue, text({"the kernel requires a block of (", wanted->x, ", ",
                                            wanted->y, ", ", wanted->z, ")"}));
  }
}

// It takes the place of an image's text, from which they are worked out for PTX.
std::string resources_json(const cdna::KernelInfo& kernel) {
  const uint64_t spilled = 4ull * kernel.spilled_registers;
  return text({"{\"registers\":", kernel.descriptor.vector_registers(),
               ",\"spill_stores\":", spilled, ",\"spill_loads\":", spilled,
               ",\"stack_bytes\":", kernel.descriptor.private_bytes, "}"});
}

}  // namespace

std::shared_ptr<Library> make_cdna_library(std::string_view image) {
  return std::make_shared<CdnaLibrary>(image);
}

std::unique_ptr<Kernel> CdnaLibrary::make_kernel(std::string symbol) {
  return std::make_unique<CdnaKernel>(shared_from_this(), std::move(symbol));
}

const cdna::Program& CdnaKernel::program(Machine& machine) const {
  cdna::LoadedObject& object = own_library().loaded(machine);
  try {
    return object.program(symbol);
  } catch (const Error& error) {
    file_refusal(machine, error, demangled(symbol));
    throw;
  }
}

uint32_t CdnaKernel::max_dynamic_shared(Machine& machine) const {
  return amd_chip().model.shared_bytes_per_multiprocessor -
         program(machine).kernel.descriptor.shared_bytes;
}

std::vector<Kernel::Parameter> CdnaKernel::parameters(Machine& machine, int) const {
  std::vector<Parameter> places;
  for (const cdna::Argument& argument : program(machine).kernel.arguments) {
    if (!argument.is_hidden()) places.push_back({argument.offset, argument.bytes});
  }
  return places;
}

Work CdnaKernel::prepare(Machine& machine, int device, Dim3 grid, Dim3 block,
                         uint64_t dynamic_shared, void* const* arguments, Manner manner) const {
  if (manner.is_cooperative || manner.cluster) lacks("cooperative launches");
  check_shape(amd_chip().model, grid, block);
  const cdna::Program& code = program(machine);
  check_launch(code.kernel, grid, block);
  if (const uint32_t limit = max_dynamic_shared(machine); dynamic_shared > limit) {
    throw Error(Status::InvalidValue,
                text({dynamic_shared, " bytes of dynamic shared memory exceed the ", limit,
                      " that ", amd_chip().arch, " has left for this kernel"}));
  }

  cdna::Dispatch dispatch{code, own_library().loaded(machine).base(device),
                          std::vector<uint8_t>(code.kernel.argument_bytes)};
  for (const Parameter& parameter : parameters(machine, device)) {
    require(arguments && *arguments, Status::InvalidValue, "an argument is missing");
    std::memcpy(dispatch.arguments.data() + parameter.offset, *arguments++, parameter.bytes);
  }
  for (const auto& [name, address] : own_library().managed_addresses) {
    machine.memory.copy(library->variable(machine, device, name).begin, address_of(&address), 8);
  }
  const std::string resources = resources_json(code.kernel);
  machine.journal.add_image(code.listing->image = std::hash<std::string>()(resources), resources);

  const LaunchShape shape{grid, block,
                          uint32_t(code.kernel.descriptor.shared_bytes + dynamic_shared)};
  // The library owns the code and its variables, so the work keeps it.
  return [&machine, device, shape, keep = library, dispatch = std::move(dispatch)] {
    machine.execute(
        {device, dispatch.program.chip.model, dispatch.program.listing, shape, dispatch.arguments},
        [&](BlockContext& context) { return cdna::make_block_runner(context, dispatch); });
  };
}

}  // namespace kernelproof::sim::abi
