#include "sim/ptx/parse/cubin.h"

#include <algorithm>

#include "sim/machine/line_table.h"

namespace kernelproof::sim::ptx {
namespace {

constexpr std::string_view kTextSection = ".nv_debug_ptx_txt";  // after linking, with a suffix

// A record of the section .nv.info. Only the sized format has a value after these four bytes.
struct Attribute {
  uint8_t format, kind;
  uint16_t bytes;
};
constexpr uint8_t kSizedFormat = 4, kRegisterCount = 0x2F;

// The symbol of the function that each sequence of a line table describes, by its anchor.
std::map<uint64_t, uint64_t> functions_of(const Elf& cubin, const std::string& table) {
  std::map<uint64_t, uint64_t> symbols;
  if (const Elf64_Shdr* plain = cubin.find((".rel" + table).c_str())) {
    for (const auto& at : cubin.entries<Elf64_Rel>(*plain))
      symbols[at.r_offset] = ELF64_R_SYM(at.r_info);
  }
  if (const Elf64_Shdr* added = cubin.find((".rela" + table).c_str())) {
    for (const auto& at : cubin.entries<Elf64_Rela>(*added))
      symbols[at.r_offset] = ELF64_R_SYM(at.r_info);
  }
  return symbols;
}

using Place = std::pair<uint64_t, uint64_t>;  // a function's symbol, and an address in it

// The source of the machine code from each place to the next.
std::map<Place, Location> read_sources(const Elf& cubin, Code& code) {
  std::map<Place, Location> sources;
  auto functions = functions_of(cubin, ".debug_line");
  for (const LineTable& table : read_line_tables(cubin, ".debug_line")) {
    const uint32_t first_file = code.files.size();
    for (const std::string& file : table.files) code.files.emplace(code.files.size(), file);
    for (const auto& [anchor, rows] : table.sequences) {
      std::vector<Location> locations;
      for (const LineTable::Row& row : rows) {
        if (row.file >= table.files.size()) damaged("a line table names no file");
        const SourceLine here{uint32_t(first_file + row.file), uint32_t(row.line)};
        Location location{here, here};
        if (row.inlined_at - 1 < locations.size()) location = locations[row.inlined_at - 1];
        if (row.line && !is_vendor_file(table.files[row.file])) location.source = here;
        locations.push_back(location);
        if (location.source.line) sources[{functions[anchor], row.address}] = location;
      }
    }
  }
  return sources;
}

// One table maps machine code to the PTX, and another maps it to the source.
void join_tables(const Elf& cubin, const std::map<std::string, uint32_t>& lines_before,
                 Code& code) {
  const std::map<Place, Location> sources = read_sources(cubin, code);
  auto functions = functions_of(cubin, ".nv_debug_line_sass");
  for (const LineTable& table : read_line_tables(cubin, ".nv_debug_line_sass")) {
    for (const auto& [anchor, rows] : table.sequences) {
      for (size_t index = 0; index + 1 < rows.size(); ++index) {
        const LineTable::Row& row = rows[index];
        const auto next = sources.upper_bound({functions[anchor], row.address});
        if (next == sources.begin() || std::prev(next)->first.first != functions[anchor]) continue;
        const auto text =
            lines_before.find(row.file < table.files.size() ? table.files[row.file] : "");
        const uint32_t before = text == lines_before.end() ? 0 : text->second;
        code.locations[before + row.line] = std::prev(next)->second;
      }
    }
  }
}

// A blank line stands where each `.loc` did, so the lines between two blanks have one source. That
// places the instructions that left no machine code of their own.
void spread_locations(Code& code) {
  uint32_t line = 1, first = 1;
  for (size_t at = 0; at < code.ptx.size(); at = code.ptx.find('\n', at) + 1, ++line) {
    if (code.ptx[at] != '\n') continue;
    const auto known = code.locations.lower_bound(first);
    if (known != code.locations.end() && known->first < line)
      code.locations.emplace(first, known->second);
    first = line + 1;
  }
}

}  // namespace

std::map<std::string, uint32_t, std::less<>> registers_by_kernel(const Elf& cubin) {
  std::map<std::string, uint32_t, std::less<>> registers;
  for (Bytes info = cubin.section(".nv.info"); !info.empty();) {
    const auto attribute = info.read<Attribute>();
    if (attribute.format != kSizedFormat) continue;
    Bytes value(info.take(attribute.bytes), "an attribute");
    if (attribute.kind != kRegisterCount) continue;
    const Elf64_Shdr& symbols = cubin.linked_to(*cubin.find(".nv.info"));
    const Elf64_Sym kernel = cubin.symbol(symbols, value.read<uint32_t>());
    registers.emplace(cubin.name_of(symbols, kernel), value.read<uint32_t>());
  }
  return registers;
}

void recover_ptx(const Elf& cubin, Code& code) {
  std::map<std::string, uint32_t> lines_before;
  for (const Elf64_Shdr& section : cubin.sections) {
    const std::string_view name = cubin.name_of(section);
    if (name.substr(0, kTextSection.size()) != kTextSection) continue;
    lines_before.emplace(name, std::count(code.ptx.begin(), code.ptx.end(), '\0'));
    code.ptx += text({cubin.content(section), std::string_view("", 1)});
  }
  std::replace(code.ptx.begin(), code.ptx.end(), '\0', '\n');
  try {
    join_tables(cubin, lines_before, code);
    spread_locations(code);
  } catch (const Error&) {
    code.locations.clear();  // as to a real loader, tables that cannot be read count as absent
  }
}

}  // namespace kernelproof::sim::ptx
