#include "sim/ptx/parse/fatbin.h"

#include <link.h>

#include <cstdint>
#include <cstring>
#include <optional>

#include "sim/machine/elf.h"

namespace kernelproof::sim::ptx {
namespace {

constexpr std::string_view kFatbinMagic = "\x50\xED\x55\xBA";
constexpr uint16_t kPtxEntry = 1, kMachineCodeEntry = 2;
constexpr uint64_t kCompressed = 0x2000 | 0x8000;  // LZ4, Zstandard
constexpr uint32_t kSimulatedArch = 80;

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

// A record of the section .nv.info. Only the sized format has a value after these four bytes.
struct Attribute {
  uint8_t format, kind;
  uint16_t bytes;
};
constexpr uint8_t kSizedFormat = 4, kRegisterCount = 0x2F;

[[noreturn]] void refuse_damaged(const std::string& how) {
  throw Error(Status::InvalidKernelImage, "the fat binary is truncated or damaged: " + how);
}

[[noreturn]] void unreadable(const char* why) {
  throw Error(Status::NoKernelImageForDevice,
              text({why,
                    ". Rebuild with `nvcc -cudart shared --compress-mode=none -gencode "
                    "arch=compute_80,code=[sm_80,compute_80]`"}));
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

// The newest PTX that the chip could run; failing that the oldest, which may still be simple.
uint64_t distance(uint32_t arch) { return arch <= kSimulatedArch ? kSimulatedArch - arch : arch; }

bool is_fatbin(std::string_view image) { return image.substr(0, 4) == kFatbinMagic; }

struct Code {
  std::string_view bytes;
  uint32_t arch;
  bool compressed;
};

std::optional<Code> nearest_code(std::string_view fatbin, uint16_t kind) {
  std::optional<Code> best;
  std::string_view entries, payload;
  take<Header>(fatbin, entries);
  while (!entries.empty()) {
    const Entry entry = take<Entry>(entries, payload);
    if (entry.kind != kind || (best && distance(entry.arch) >= distance(best->arch))) continue;
    best = {payload, entry.arch, (entry.flags & kCompressed) != 0};
  }
  return best;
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
  if (std::strncmp(bytes, kFatbinMagic.data(), kFatbinMagic.size()) != 0) return bytes;
  Header header;
  std::memcpy(&header, bytes, sizeof header);
  return {bytes, std::min(header.header_bytes + header.payload_bytes, room_after(start))};
}

std::string_view ptx_of(std::string_view image) {
  if (Elf::starts(image)) unreadable("the image is machine code, and holds no PTX");
  if (is_fatbin(image)) {
    const std::optional<Code> ptx = nearest_code(image, kPtxEntry);
    if (!ptx) unreadable("the fat binary holds no PTX, as after -code=sm_XX alone or -rdc=true");
    if (ptx->compressed) unreadable("the PTX in the fat binary is compressed");
    image = ptx->bytes;
  }
  return image.substr(0, image.find('\0'));
}

std::map<std::string, uint32_t, std::less<>> registers_by_kernel(std::string_view image) {
  std::map<std::string, uint32_t, std::less<>> registers;
  const auto code = is_fatbin(image) ? nearest_code(image, kMachineCodeEntry) : std::nullopt;
  if (!code || code->compressed || code->bytes.empty()) return registers;
  try {
    const Elf cubin(code->bytes);
    for (Bytes info = cubin.section(".nv.info"); !info.empty();) {
      const auto attribute = info.read<Attribute>();
      if (attribute.format != kSizedFormat) continue;
      Bytes value(info.take(attribute.bytes), "an attribute");
      if (attribute.kind != kRegisterCount) continue;
      const Elf64_Shdr& symbols = cubin.linked_to(*cubin.find(".nv.info"));
      const Elf64_Sym kernel = cubin.symbol(symbols, value.read<uint32_t>());
      registers.emplace(cubin.name_of(symbols, kernel), value.read<uint32_t>());
    }
  } catch (const Error&) {
    refuse_damaged("its machine code points outside itself");
  }
  return registers;
}

}  // namespace kernelproof::sim::ptx
