#include "sim/cdna/object/kernel_info.h"

namespace kernelproof::sim::cdna {
namespace {

constexpr uint32_t kMetadataNote = 32;
constexpr uint32_t kMaxArgumentBytes = 1 << 20;

// A MessagePack value. A map's items are its keys and values in turn.
struct Value {
  uint64_t number = 0;
  std::string_view letters;
  std::vector<Value> items;

  const Value& operator[](std::string_view key) const {
    static const Value absent;
    for (size_t at = 0; at + 1 < items.size(); at += 2) {
      if (items[at].letters == key) return items[at + 1];
    }
    return absent;
  }
};

Value unpack(Bytes& bytes, int depth) {
  const auto big_endian = [&](uint32_t size) {
    return __builtin_bswap64(bytes.little_endian(size)) >> (64 - 8 * size);
  };
  const uint8_t tag = bytes.read<uint8_t>();
  Value value;
  uint64_t items = 0;
  if (tag < 0x80 || tag >= 0xE0) {
    value.number = tag;
  } else if (tag < 0xA0) {
    items = (tag & 15) * (tag < 0x90 ? 2 : 1);
  } else if (tag < 0xC0) {
    value.letters = bytes.take(tag & 31);
  } else if (tag >= 0xCC && tag <= 0xD3) {
    value.number = big_endian(1 << (tag & 3));
  } else if (tag >= 0xD9 && tag <= 0xDB) {
    value.letters = bytes.take(big_endian(1 << (tag - 0xD9)));
  } else if (tag >= 0xDC) {
    items = big_endian(2 << (tag & 1)) * (tag < 0xDE ? 1 : 2);
  } else if (tag > 0xC3) {  // below are nil, false and true
    damaged("its metadata cannot be read");
  }
  if (items && depth > 16) damaged("its metadata cannot be read");
  while (value.items.size() < items) value.items.push_back(unpack(bytes, depth + 1));
  return value;
}

// The code of a function whose symbol has no size runs up to the next one.
AddressRange code_at(const CodeObject& elf, uint64_t entry) {
  if (entry % 4 || !elf.code.holds(entry, 4)) damaged("a kernel starts outside the code");
  uint64_t end = elf.code.end;
  for (const auto& [name, symbol] : elf.symbols) {
    if (!symbol.is_function || symbol.address < entry) continue;
    if (symbol.address > entry) end = std::min(end, symbol.address);
    if (symbol.address == entry && symbol.size) end = entry + std::min(end - entry, symbol.size);
  }
  return {entry, end};
}

KernelInfo read_kernel(const CodeObject& elf, const Value& entry) {
  KernelInfo kernel;
  kernel.name = entry[".name"].letters;
  const auto symbol = elf.symbols.find(entry[".symbol"].letters);
  if (symbol == elf.symbols.end()) damaged("a kernel has no descriptor");
  const uint64_t address = symbol->second.address;
  kernel.descriptor = Bytes(elf.memory, "a kernel's descriptor").from(address).read<Descriptor>();
  kernel.code = code_at(elf, address + kernel.descriptor.entry_offset);

  if (entry[".kernarg_segment_size"].number > kMaxArgumentBytes) {
    damaged("a kernel's arguments take more than 1 MiB");
  }
  kernel.argument_bytes = entry[".kernarg_segment_size"].number;
  for (const Value& argument : entry[".args"].items) {
    const uint64_t offset = argument[".offset"].number, bytes = argument[".size"].number;
    if (!AddressRange{0, kernel.argument_bytes}.holds(offset, bytes)) {
      damaged("an argument lies outside its kernel's arguments");
    }
    kernel.arguments.push_back(
        {uint32_t(offset), uint32_t(bytes), argument[".value_kind"].letters});
  }
  kernel.spilled_registers = entry[".vgpr_spill_count"].number;
  if (const uint64_t most = entry[".max_flat_workgroup_size"].number) {
    kernel.max_threads = std::min<uint64_t>(most, kMaxBlockThreads);
  }
  if (const auto& sides = entry[".reqd_workgroup_size"].items; sides.size() == 3) {
    kernel.required_block = {uint32_t(sides[0].number), uint32_t(sides[1].number),
                             uint32_t(sides[2].number)};
  }
  return kernel;
}

}  // namespace

std::map<std::string_view, KernelInfo> read_kernels(const CodeObject& elf) {
  std::map<std::string_view, KernelInfo> kernels;
  bool described = false;
  for (Bytes notes = elf.section(".note"); !notes.empty();) {
    const uint64_t name_bytes = notes.read<uint32_t>(), content_bytes = notes.read<uint32_t>();
    const uint32_t kind = notes.read<uint32_t>();
    notes.take((name_bytes + 3) & -4);
    Bytes content(notes.take((content_bytes + 3) & -4), "its metadata");
    if (kind != kMetadataNote) continue;
    described = true;
    const Value metadata = unpack(content, 0);
    for (const Value& entry : metadata["amdhsa.kernels"].items) {
      kernels[entry[".name"].letters] = read_kernel(elf, entry);
    }
  }
  if (!described) damaged("it has no metadata of version 3 or later");
  return kernels;
}

}  // namespace kernelproof::sim::cdna
