// What a code object says about each of its kernels: the metadata note and the descriptor.
#pragma once

#include <optional>

#include "sim/cdna/object/code_object.h"
#include "sim/machine/device_model.h"

namespace kernelproof::sim::cdna {

constexpr uint32_t field(uint64_t word, int first, int count) {
  return word >> first & low_bits(count);
}

// As the hardware reads it.
struct Descriptor {
  uint32_t shared_bytes, private_bytes, argument_bytes, reserved0;
  int64_t entry_offset;
  uint32_t reserved1[5], resources3, resources1, resources2;
  uint16_t properties, preload;
  uint32_t reserved2;

  // Ordinary and accumulation registers lie in one file, in that order.
  uint32_t vector_registers() const { return (field(resources1, 0, 6) + 1) * 8; }
  uint32_t first_accumulator() const { return (field(resources3, 0, 6) + 1) * 4; }
  uint32_t preloaded_dwords() const { return field(preload, 0, 7); }
  bool has_dynamic_stack() const { return field(properties, 11, 1); }
};
static_assert(sizeof(Descriptor) == 64);

struct Argument {
  uint32_t offset = 0, bytes = 0;
  std::string_view kind;

  // Those are the runtime's to fill in.
  bool is_hidden() const { return kind.substr(0, 7) == "hidden_"; }
};

struct KernelInfo {
  std::string_view name;
  std::vector<Argument> arguments;
  uint32_t argument_bytes = 0;
  uint32_t spilled_registers = 0;
  uint32_t max_threads = kMaxBlockThreads;
  std::optional<Dim3> required_block;
  Descriptor descriptor;
  AddressRange code;
};

std::map<std::string_view, KernelInfo> read_kernels(const CodeObject& elf);

}  // namespace kernelproof::sim::cdna
