#include "sim/machine/line_table.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "sim/machine/dwarf.h"

namespace kernelproof::sim {
namespace {

struct PathEntry {
  std::string_view name;
  uint64_t folder = 0;
};

std::vector<PathEntry> read_paths(const Elf& elf, Bytes& header) {
  enum { kName = 1, kFolder = 2 };
  std::vector<std::pair<uint64_t, uint64_t>> columns(header.read<uint8_t>());
  for (auto& column : columns) column = {header.leb128(), header.leb128()};
  const uint64_t count = header.leb128();
  std::vector<PathEntry> paths(std::min<uint64_t>(count, header.size()));
  for (PathEntry& path : paths) {
    for (const auto& [content, form] : columns) {
      if (content == kName && form == dwarf::kString) {
        path.name = header.string();
        continue;
      }
      const uint64_t number = dwarf::read_number(header, form);
      const char* strings = form == dwarf::kStringOffset ? ".debug_str" : ".debug_line_str";
      if (content == kName) path.name = elf.section(strings).from(number).string();
      if (content == kFolder) path.folder = number;
    }
  }
  return paths;
}

// Before version 5, they are numbered from 1.
std::vector<PathEntry> read_old_paths(Bytes& header, bool are_files) {
  std::vector<PathEntry> paths(1);
  for (std::string_view name; !(name = header.string()).empty();) {
    paths.push_back({name, are_files ? header.leb128() : 0});
    if (are_files) header.leb128(), header.leb128();  // its time and size
  }
  return paths;
}

std::vector<std::string> read_files(const Elf& elf, Bytes header, uint32_t version) {
  const auto folders = version < 5 ? read_old_paths(header, false) : read_paths(elf, header);
  const auto files = version < 5 ? read_old_paths(header, true) : read_paths(elf, header);
  std::vector<std::string> paths;
  for (const PathEntry& file : files) {
    std::filesystem::path path;
    if (file.folder < folders.size()) path = folders[0].name;
    if (file.folder && file.folder < folders.size()) path /= folders[file.folder].name;
    paths.push_back((path / file.name).lexically_normal());
  }
  return paths;
}

// `end` is the offset in the section at which `table` ends.
void read_table(const Elf& elf, Bytes table, uint64_t end, LineTable& into) {
  enum Extended { kEndSequence = 1, kSetAddress = 2, kNvidiaInlinedCall = 0x90 };
  const uint32_t version = table.read<uint16_t>();
  table.take(version < 5 ? 0 : 2);
  Bytes header(table.take(table.read<uint32_t>()), "a line table");
  const uint32_t step = header.read<uint8_t>();
  header.take(version < 4 ? 1 : 2);
  const int line_base = header.read<int8_t>(), line_range = header.read<uint8_t>();
  const int first_special = header.read<uint8_t>();
  const std::string_view operand_counts = header.take(first_special - 1);
  if (!line_range) damaged("a line table cannot be read");
  into.files = read_files(elf, header, version);

  constexpr LineTable::Row kFirstRow{0, 1, 1, 0};
  LineTable::Row row = kFirstRow;
  LineTable::Sequence sequence;
  while (!table.empty()) {
    const int opcode = table.read<uint8_t>(), special = opcode - first_special;
    if (special >= 0) {
      row.address += special / line_range * step;
      row.line += line_base + special % line_range;
      sequence.rows.push_back(row);
      continue;
    }
    switch (opcode) {
      case 0: {
        Bytes extended(table.take(table.leb128()), "a line table");
        const uint8_t kind = extended.read<uint8_t>();
        if (kind == kEndSequence) {
          sequence.rows.push_back(std::exchange(row, kFirstRow));
          into.sequences.push_back(std::exchange(sequence, {}));
        } else if (kind == kSetAddress) {
          sequence.anchor = end - table.size() - extended.size();
          row.address = extended.little_endian(8);
        } else if (kind == kNvidiaInlinedCall) {
          row.inlined_at = extended.leb128();
        }
        break;
      }
      case 1: sequence.rows.push_back(row); break;
      case 2: row.address += table.leb128() * step; break;
      case 3: row.line += table.leb128(true); break;
      case 4: row.file = table.leb128(); break;
      case 8: row.address += (255 - first_special) / line_range * step; break;
      case 9: row.address += table.read<uint16_t>(); break;
      default:
        for (int left = operand_counts[opcode - 1]; left > 0; --left) table.leb128();
    }
  }
}

}  // namespace

std::vector<LineTable> read_line_tables(const Elf& elf, const char* name) {
  std::vector<LineTable> tables;
  const size_t bytes = elf.section(name).size();
  for (Bytes section = elf.section(name); !section.empty();) {
    tables.push_back({bytes - section.size()});
    const Bytes unit = dwarf::take_unit(section);
    read_table(elf, unit, bytes - section.size(), tables.back());
  }
  return tables;
}

}  // namespace kernelproof::sim
