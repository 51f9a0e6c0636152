#include "sim/ptx/parse/cubin.h"

#include <elf.h>

#include <cstring>

#include "sim/machine/status.h"

namespace kernelproof::sim::ptx {
namespace {

// A record of the section .nv.info. Only the sized format has a value after these four bytes.
struct Attribute {
  uint8_t format, kind;
  uint16_t bytes;
};
constexpr uint8_t kSizedFormat = 4, kRegisterCount = 0x2F;

std::string_view part(std::string_view whole, uint64_t offset, uint64_t bytes) {
  require(offset <= whole.size() && bytes <= whole.size() - offset, Status::InvalidKernelImage,
          "the fat binary is truncated or damaged: its machine code points outside itself");
  return whole.substr(offset, bytes);
}

template <class Record>
Record record_at(std::string_view whole, uint64_t offset) {
  Record record;
  std::memcpy(&record, part(whole, offset, sizeof record).data(), sizeof record);
  return record;
}

std::string_view name_at(std::string_view names, uint64_t offset) {
  return part(names, offset, std::min(names.find('\0', offset), names.size()) - offset);
}

}  // namespace

std::map<std::string, uint32_t, std::less<>> registers_by_kernel(std::string_view cubin) {
  std::map<std::string, uint32_t, std::less<>> registers;
  if (cubin.empty()) return registers;
  const auto header = record_at<Elf64_Ehdr>(cubin, 0);
  const auto section = [&](uint32_t index) {
    return record_at<Elf64_Shdr>(cubin, header.e_shoff + index * sizeof(Elf64_Shdr));
  };
  const auto contents = [&](uint32_t index) {
    return part(cubin, section(index).sh_offset, section(index).sh_size);
  };

  for (uint32_t index = 0; index < header.e_shnum; ++index) {
    if (name_at(contents(header.e_shstrndx), section(index).sh_name) != ".nv.info") continue;
    const uint32_t symbols = section(index).sh_link;
    const std::string_view info = contents(index);
    for (uint64_t at = 0; at < info.size();) {
      const auto attribute = record_at<Attribute>(info, at);
      at += sizeof attribute;
      if (attribute.format != kSizedFormat) continue;
      if (attribute.kind == kRegisterCount) {
        const auto symbol = record_at<Elf64_Sym>(contents(symbols),
                                                 record_at<uint32_t>(info, at) * sizeof(Elf64_Sym));
        registers.emplace(name_at(contents(section(symbols).sh_link), symbol.st_name),
                          record_at<uint32_t>(info, at + 4));
      }
      at += attribute.bytes;
    }
  }
  return registers;
}

}  // namespace kernelproof::sim::ptx
