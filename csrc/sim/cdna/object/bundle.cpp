#include "sim/cdna/object/bundle.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <vector>

#include "sim/machine/elf.h"

namespace kernelproof::sim::cdna {
namespace {

constexpr std::string_view kBundleMagic = "__CLANG_OFFLOAD_BUNDLE__", kCompressedMagic = "CCOB";

struct BundleEntry {
  uint64_t offset, size;
  std::string_view target;  // such as hipv4-amdgcn-amd-amdhsa--gfx942:xnack-
};

bool starts_with(std::string_view image, std::string_view magic) {
  return image.substr(0, magic.size()) == magic;
}

std::vector<BundleEntry> entries_of(std::string_view bundle) {
  Bytes header = Bytes(bundle, "its bundle").from(kBundleMagic.size());
  std::vector<BundleEntry> entries;
  for (uint64_t left = header.read<uint64_t>(); left; --left) {
    entries.push_back(
        {header.read<uint64_t>(), header.read<uint64_t>(), header.take(header.read<uint64_t>())});
  }
  return entries;
}

// As much of these bytes as is mapped, so that a damaged length cannot crash the program.
std::string_view mapped(const void* start, uint64_t bytes) {
  const uint64_t page = sysconf(_SC_PAGESIZE), first = reinterpret_cast<uint64_t>(start);
  uint64_t end = first & -page;
  for (uint64_t step = 1ull << 30; step >= page; step /= 2) {
    if (end < first + std::min<uint64_t>(bytes, 1ull << 31) &&
        msync(reinterpret_cast<void*>(end), step, MS_ASYNC) == 0) {
      end += step;
    }
  }
  return {static_cast<const char*>(start), std::min(bytes, std::max(end, first) - first)};
}

std::string chip_of(std::string_view elf) {
  if (!Elf::starts(elf)) {
    throw Error(Status::InvalidKernelImage, "this is not an AMD code object: it is no ELF file");
  }
  const auto header = Elf::header_of(elf);
  if (header.e_machine != EM_AMDGPU || header.e_ident[EI_CLASS] != ELFCLASS64) {
    throw Error(Status::InvalidKernelImage,
                "this is not an AMD code object: it is an ELF file for another processor");
  }
  static const std::map<uint32_t, const char*> names = {
      {0x2C, "gfx900"},  {0x2F, "gfx906"},  {0x30, "gfx908"},  {0x36, "gfx1030"},
      {0x3F, "gfx90a"},  {0x40, "gfx940"},  {0x41, "gfx1100"}, {0x46, "gfx1101"},
      {0x47, "gfx1102"}, {0x48, "gfx1200"}, {0x4A, "gfx1151"}, {0x4B, "gfx941"},
      {0x4C, "gfx942"},  {0x4E, "gfx1201"}, {0x4F, "gfx950"},  {0x5F, "gfx9-4-generic"}};
  const uint32_t number = header.e_flags & 0xFF;
  return names.count(number) ? names.at(number) : "the chip numbered " + hex(number);
}

bool runs_on(const Chip& chip, std::string_view name) {
  return name == chip.arch || name == "gfx9-4-generic";
}

[[noreturn]] void refuse_chips(const Chip& chip, const std::string& others) {
  throw Error(Status::NoKernelImageForDevice,
              text({"the code is for ", others, ", and the simulated chip is ", chip.arch,
                    ". The simulator runs gfx942 and gfx950"}));
}

}  // namespace

std::string_view image_at(const void* start) {
  const std::string_view head = mapped(start, 1 << 16);
  uint64_t end = kBundleMagic.size();
  try {
    if (Elf::starts(head)) {
      const auto header = Elf::header_of(head);
      end = header.e_shoff + header.e_shnum * sizeof(Elf64_Shdr);  // linkers put these last
    } else if (starts_with(head, kBundleMagic)) {
      for (const BundleEntry& entry : entries_of(head)) {
        end = std::max(end, entry.offset + entry.size);
      }
    }
  } catch (const Error&) {
    // Whoever reads the image meets the damage again, and reports it.
  }
  return mapped(start, end);
}

std::string_view code_for(const Chip& chip, std::string_view image) {
  if (starts_with(image, kCompressedMagic)) {
    throw Error(Status::NotSupported,
                "the simulator lacks compressed device code. Rebuild with --no-offload-compress");
  }
  if (!starts_with(image, kBundleMagic)) {
    if (const std::string name = chip_of(image); !runs_on(chip, name)) refuse_chips(chip, name);
    return image;
  }
  std::string others;
  for (const BundleEntry& entry : entries_of(image)) {
    if (entry.target.find("-amdgcn-") == entry.target.npos) continue;
    const std::string_view code = Bytes(image, "its bundle").from(entry.offset).take(entry.size);
    const std::string name = chip_of(code);
    if (runs_on(chip, name)) return code;
    others += text({others.empty() ? "" : " and ", name});
  }
  refuse_chips(chip, others.empty() ? "no AMD chip" : others);
}

}  // namespace kernelproof::sim::cdna
