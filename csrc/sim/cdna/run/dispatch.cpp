#include "sim/cdna/run/dispatch.h"

namespace kernelproof::sim::cdna {
namespace {

// Compilers round the last scalar load of the arguments up.
constexpr uint32_t kArgumentSlack = 64;

// HSA's kernel dispatch packet.
struct Packet {
  uint16_t header, dimensions, block[3], reserved;
  uint32_t threads[3], private_bytes, shared_bytes;
  uint64_t kernel, arguments;
};

uint64_t hidden_value(std::string_view kind, const KernelInfo& kernel, const LaunchShape& shape) {
  const auto side = [&](Dim3 size) {
    return kind.back() == 'x' ? size.x : kind.back() == 'y' ? size.y : size.z;
  };
  const std::string_view stem = kind.substr(0, kind.size() - 1);
  if (stem == "hidden_block_count_") return side(shape.grid);
  if (stem == "hidden_group_size_") return side(shape.block);
  if (kind == "hidden_grid_dims") return 3;
  if (kind == "hidden_dynamic_lds_size") return shape.shared_bytes - kernel.descriptor.shared_bytes;
  if (kind == "hidden_shared_base") return kSharedAperture >> 32;
  if (kind == "hidden_private_base") return kPrivateAperture >> 32;
  if (kind == "hidden_queue_ptr") return DispatchMemory::kQueue;
  return 0;
}

}  // namespace

DispatchMemory::DispatchMemory(const Dispatch& dispatch, const LaunchShape& shape)
    : bytes_(kArguments - kPacket + (dispatch.arguments.size() + kArgumentSlack + 63) / 64 * 64) {
  const KernelInfo& kernel = dispatch.program.kernel;
  const Dim3 grid = shape.grid, block = shape.block;
  cell<Packet>(kPacket) = {/*header=*/2,
                           /*dimensions=*/3,
                           {uint16_t(block.x), uint16_t(block.y), uint16_t(block.z)},
                           /*reserved=*/0,
                           {grid.x * block.x, grid.y * block.y, grid.z * block.z},
                           kernel.descriptor.private_bytes,
                           shape.shared_bytes,
                           /*kernel=*/0,
                           kArguments};
  std::copy(dispatch.arguments.begin(), dispatch.arguments.end(), at(kArguments, 0));
  for (const Argument& argument : kernel.arguments) {
    if (!argument.is_hidden()) continue;
    uint64_t value = hidden_value(argument.kind, kernel, shape);
    if (argument.kind == "hidden_hostcall_buffer" && dispatch.program.calls_host) {
      if (!host_calls_) set_up_host_calls();
      value = host_calls_;
    }
    std::memcpy(at(kArguments + argument.offset, 0), &value, std::min(argument.bytes, 8u));
  }
}

uint8_t* DispatchMemory::at(uint64_t address, uint64_t bytes) {
  const AddressRange range{kPacket, kPacket + bytes_.size()};
  return range.holds(address, bytes) ? bytes_.data() + (address - kPacket) : nullptr;
}

}  // namespace kernelproof::sim::cdna
