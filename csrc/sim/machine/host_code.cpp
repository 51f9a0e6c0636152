#include "sim/machine/host_code.h"

#include <link.h>

#include <algorithm>

#include "sim/machine/inlined_calls.h"
#include "sim/machine/line_table.h"
#include "sim/machine/mapped_file.h"

namespace kernelproof::sim {
namespace {

// The linker leaves the records of the functions that it drops, at address 0 or 1.
constexpr uint64_t kLowestCode = 2;

struct DebugInformation {
  explicit DebugInformation(const char* path) {
    const MappedFile file(path);
    try {
      const Elf elf(file.bytes());
      tables = read_line_tables(elf, ".debug_line");
      calls = dwarf::read_inlined_calls(elf);
    } catch (const Error&) {
      // What is damaged or compressed counts as absent.
    }
  }

  std::vector<LineTable> tables;
  std::vector<dwarf::InlinedCall> calls;
};

const LineTable::Row* row_at(const LineTable& table, uint64_t address) {
  for (const auto& [anchor, rows] : table.sequences) {
    const uint64_t first = rows.front().address;
    if (first < kLowestCode || address < first || address >= rows.back().address) continue;
    return &*std::prev(std::partition_point(rows.begin() + 1, rows.end(),
                                            [&](auto& row) { return row.address <= address; }));
  }
  return nullptr;
}

}  // namespace

// dladdr would wait for a thread that is loading a library, and that one may wait for the machine.
std::optional<HostCode> HostCode::around(uint64_t address) {
  struct Search {
    uint64_t address;
    std::optional<HostCode> found;
  } search{address};
  const auto look = [](dl_phdr_info* file, size_t, void* erased) -> int {
    auto& [address, found] = *static_cast<Search*>(erased);
    for (const ElfW(Phdr)* part = file->dlpi_phdr; part < file->dlpi_phdr + file->dlpi_phnum;
         ++part) {
      const uint64_t begin = file->dlpi_addr + part->p_vaddr;
      const AddressRange segment{begin, begin + part->p_memsz};
      if (part->p_type == PT_LOAD && segment.holds(address, 1)) {
        found = HostCode{file->dlpi_name, file->dlpi_addr, segment};
      }
    }
    return bool(found);
  };
  dl_iterate_phdr(look, &search);
  return search.found;
}

std::vector<HostLine> HostCode::lines_at(uint64_t address) const {
  static auto& known = *new std::map<std::string, DebugInformation>;
  const auto& [tables, calls] = known.try_emplace(path, path.c_str()).first->second;
  address -= base;
  std::vector<HostLine> lines;
  for (const LineTable& table : tables) {
    const LineTable::Row* const row = row_at(table, address);
    if (!row) continue;
    const auto add = [&](uint64_t file, uint64_t line) {
      if (line && file < table.files.size()) lines.push_back({table.files[file], line});
    };
    add(row->file, row->line);
    for (auto call = calls.rbegin(); call != calls.rend(); ++call) {
      const bool is_own = call->line_table == table.offset && call->code.begin >= kLowestCode;
      if (is_own && call->code.holds(address, 1)) add(call->file, call->line);
    }
    break;
  }
  return lines;
}

std::pair<std::string, uint64_t> HostCode::function_at(uint64_t address) const {
  address -= base;
  const MappedFile file(path.c_str());
  try {
    const Elf elf(file.bytes());
    const Elf64_Shdr* const table = elf.find(elf.find(".symtab") ? ".symtab" : ".dynsym");
    for (const Elf64_Sym& symbol :
         table ? elf.entries<Elf64_Sym>(*table) : std::vector<Elf64_Sym>()) {
      if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && address - symbol.st_value < symbol.st_size) {
        return {std::string(elf.name_of(*table, symbol)), address - symbol.st_value};
      }
    }
  } catch (const Error&) {
    // The loader needs no section headers, so a file may run with damaged ones.
  }
  return {"", address};
}

}  // namespace kernelproof::sim
