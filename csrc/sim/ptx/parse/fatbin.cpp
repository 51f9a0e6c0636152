#include "sim/ptx/parse/fatbin.h"

#include <link.h>

#include <cstdint>
#include <cstring>
#include <optional>

#include "sim/machine/compression.h"
#include "sim/ptx/parse/cubin.h"

namespace kernelproof::sim::ptx {
namespace {

constexpr std::string_view kFatbinMagic = "\x50\xED\x55\xBA";
constexpr uint16_t kPtxEntry = 1, kMachineCodeEntry = 2;
constexpr uint64_t kLz4 = 0x2000, kZstandard = 0x8000, kForOneChip = 0x100000;
constexpr size_t kUncompressedSizeAt = 56;  // in the header of a compressed entry

struct Header {
  uint32_t magic;
  uint16_t version, header_bytes;
  uint64_t payload_bytes;
};

struct Entry {
  uint16_t kind, version;
  uint32_t header_bytes;
  uint64_t payload_bytes;
  uint32_t compressed_bytes, options, isa_version, arch, name_offset, name_bytes;
  uint64_t flags;
};

[[noreturn]] void refuse_damaged(const std::string& how) {
  throw Error(Status::InvalidKernelImage, "the fat binary is truncated or damaged: " + how);
}

[[noreturn]] void unreadable(const char* why, uint32_t capability) {
  throw Error(Status::NoKernelImageForDevice,
              text({why,
                    ", and the simulator does not run machine code. Rebuild with `-lineinfo`, "
                    "or with `-gencode arch=compute_",
                    capability, ",code=compute_", capability, "` and no `-rdc=true`"}));
}

// Reads a record, and splits `rest` into its payload and what follows.
template <class Record>
Record take(std::string_view& rest, std::string_view& payload) {
  Record record;
  if (rest.size() < sizeof record) refuse_damaged("it ends inside a header");
  std::memcpy(&record, rest.data(), sizeof record);
  if (record.header_bytes < sizeof record || record.header_bytes > rest.size()) {
    refuse_damaged(text({"a header claims to be ", record.header_bytes, " bytes long"}));
  }
  rest.remove_prefix(record.header_bytes);
  if (record.payload_bytes > rest.size()) {
    refuse_damaged(text(
        {"a header announces ", record.payload_bytes, " bytes, but ", rest.size(), " follow"}));
  }
  payload = rest.substr(0, record.payload_bytes);
  rest.remove_prefix(record.payload_bytes);
  return record;
}

bool is_fatbin(std::string_view image) { return image.substr(0, 4) == kFatbinMagic; }

// The newest code of this kind that the chip could run; failing that the oldest, which may still be
// simple. Empty if there is none.
std::string nearest_code(std::string_view fatbin, uint16_t kind, uint32_t capability) {
  const auto distance = [&](const Entry& entry) {
    return std::pair(entry.arch <= capability ? capability - entry.arch : entry.arch,
                     !(entry.flags & kForOneChip));
  };
  std::optional<Entry> best;
  std::string_view entries, payload, header, code;
  take<Header>(fatbin, entries);
  while (!entries.empty()) {
    const std::string_view start = entries;
    const Entry entry = take<Entry>(entries, payload);
    if (entry.kind != kind || (best && distance(entry) >= distance(*best))) continue;
    best = entry, header = start.substr(0, entry.header_bytes), code = payload;
  }
  if (!best || !(best->flags & (kLz4 | kZstandard))) return std::string(code);
  const auto bytes = Bytes(header, "a header").from(kUncompressedSizeAt).read<uint64_t>();
  return decompressed(best->flags & kLz4 ? Compression::Lz4 : Compression::Zstandard,
                      code.substr(0, best->compressed_bytes), bytes);
}

// How many bytes of a loaded segment follow `start`. Unbounded if it lies in none.
uint64_t room_after(const void* start) {
  struct Search {
    uint64_t address, room;
  } search{reinterpret_cast<uint64_t>(start), UINT64_MAX};
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t, void* opaque) {
        Search& search = *static_cast<Search*>(opaque);
        for (int index = 0; index < object->dlpi_phnum; ++index) {
          const auto& segment = object->dlpi_phdr[index];
          const uint64_t offset = search.address - object->dlpi_addr - segment.p_vaddr;
          if (segment.p_type == PT_LOAD && offset < segment.p_memsz) {
            search.room = segment.p_memsz - offset;
          }
        }
        return 0;
      },
      &search);
  return search.room;
}

}  // namespace

std::string_view image_at(const void* start) {
  const char* bytes = static_cast<const char*>(start);
  if (std::strncmp(bytes, ELFMAG, SELFMAG) == 0) {
    const auto elf = Elf::header_of({bytes, sizeof(Elf64_Ehdr)});  // its two tables come last
    return {bytes, std::min(std::max(elf.e_shoff + elf.e_shnum * sizeof(Elf64_Shdr),
                                     elf.e_phoff + elf.e_phnum * sizeof(Elf64_Phdr)),
                            room_after(start))};
  }
  if (std::strncmp(bytes, kFatbinMagic.data(), kFatbinMagic.size()) != 0) return bytes;
  Header header;
  std::memcpy(&header, bytes, sizeof header);
  return {bytes, std::min(header.header_bytes + header.payload_bytes, room_after(start))};
}

Code code_in(std::string_view image, uint32_t capability) try {
  Code code;
  std::string cubin;
  if (is_fatbin(image)) {
    code.ptx = nearest_code(image, kPtxEntry, capability);
    cubin = nearest_code(image, kMachineCodeEntry, capability);
  } else {
    (Elf::starts(image) ? cubin : code.ptx) = image;
  }
  code.ptx.resize(std::strlen(code.ptx.c_str()));
  if (!cubin.empty()) {
    const Elf elf(cubin);
    code.registers = registers_by_kernel(elf);
    if (code.ptx.empty()) recover_ptx(elf, code);
  }
  if (code.ptx.empty() && Elf::starts(image)) unreadable("the cubin holds no PTX", capability);
  if (code.ptx.empty() && is_fatbin(image)) unreadable("the fat binary holds no PTX", capability);
  return code;
} catch (const Damage& damage) {
  if (is_fatbin(image)) refuse_damaged(damage.how);
  throw;
}

uint32_t capability_needed_by(std::string_view images) try {
  uint32_t needed = 0;
  if (!is_fatbin(images)) {
    const std::string ptx = code_in(images, 0).ptx;
    const size_t at = ptx.find("sm_", ptx.find(".target"));
    return at == ptx.npos ? 0 : std::strtoul(&ptx[at + 3], nullptr, 10);
  }
  while (is_fatbin(images)) {
    std::string_view entries, payload;
    take<Header>(images, entries);
    uint32_t oldest = entries.empty() ? 0 : UINT32_MAX;
    while (!entries.empty()) oldest = std::min(oldest, take<Entry>(entries, payload).arch);
    needed = std::max(needed, oldest);
    images.remove_prefix(std::min(images.find_first_not_of('\0'), images.size()));
  }
  return needed;
} catch (const Error&) {
  return 0;  // loading them will say why
}

}  // namespace kernelproof::sim::ptx
