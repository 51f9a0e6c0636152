#include "sim/cdna/object/source_map.h"

#include <algorithm>
#include <filesystem>

#include "sim/cdna/object/dwarf.h"

namespace kernelproof::sim::cdna {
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

SourceLine line_in(const std::vector<uint32_t>& files, uint64_t file, uint64_t line) {
  return file < files.size() ? SourceLine{files[file], uint32_t(line)} : SourceLine{};
}

bool is_vendors(std::string_view path) {
  for (const char* part : {"/include/hip/", "/lib/clang/", "/include/c++/", "/triton/language/"}) {
    if (path.find(part) != path.npos) return true;
  }
  return false;
}

}  // namespace

SourceMap::SourceMap(const Elf& elf) {
  try {
    std::map<uint64_t, std::vector<uint32_t>> files_by_table;
    const size_t bytes = elf.section(".debug_line").size();
    for (Bytes section = elf.section(".debug_line"); !section.empty();) {
      const uint64_t offset = bytes - section.size();
      files_by_table[offset] = read_line_table(elf, dwarf::take_unit(section));
    }
    for (const dwarf::InlinedCall& call : dwarf::read_inlined_calls(elf)) {
      calls_.push_back({call.code, line_in(files_by_table[call.line_table], call.file, call.line)});
    }
  } catch (const Error&) {
    lines_.clear();
    calls_.clear();
  }
}

std::vector<uint32_t> SourceMap::read_files(const Elf& elf, Bytes header, uint32_t version) {
  const auto folders = version < 5 ? read_old_paths(header, false) : read_paths(elf, header);
  const auto files = version < 5 ? read_old_paths(header, true) : read_paths(elf, header);
  std::vector<uint32_t> places;
  for (const PathEntry& file : files) {
    std::filesystem::path path;
    if (file.folder < folders.size()) path = folders[0].name;
    if (file.folder && file.folder < folders.size()) path /= folders[file.folder].name;
    places.push_back(files_.size());
    files_.push_back((path / file.name).lexically_normal());
  }
  return places;
}

std::vector<uint32_t> SourceMap::read_line_table(const Elf& elf, Bytes table) {
  const uint32_t version = table.read<uint16_t>();
  table.take(version < 5 ? 0 : 2);
  Bytes header(table.take(table.read<uint32_t>()), "a line table");
  const uint32_t step = header.read<uint8_t>();
  header.take(version < 4 ? 1 : 2);
  const int line_base = header.read<int8_t>(), line_range = header.read<uint8_t>();
  const int first_special = header.read<uint8_t>();
  const std::string_view operand_counts = header.take(first_special - 1);
  if (!line_range) damaged("a line table cannot be read");
  const std::vector<uint32_t> files = read_files(elf, header, version);

  uint64_t address = 0, file = 1, line = 1;
  bool open = false;
  const auto end_row = [&] { open ? void(lines_.back().code.end = address) : void(); };
  const auto add_row = [&] {
    end_row();
    lines_.push_back({{address, address}, line_in(files, file, line)});
    open = true;
  };
  while (!table.empty()) {
    const int opcode = table.read<uint8_t>(), special = opcode - first_special;
    if (special >= 0) {
      address += special / line_range * step;
      line += line_base + special % line_range;
      add_row();
      continue;
    }
    switch (opcode) {
      case 0: {
        Bytes extended(table.take(table.leb128()), "a line table");
        const uint8_t kind = extended.read<uint8_t>();
        if (kind == 1) end_row(), open = false, file = line = 1;
        if (kind == 2) address = extended.little_endian(8);
        break;
      }
      case 1: add_row(); break;
      case 2: address += table.leb128() * step; break;
      case 3: line += table.leb128(true); break;
      case 4: file = table.leb128(); break;
      case 8: address += (255 - first_special) / line_range * step; break;
      case 9: address += table.read<uint16_t>(); break;
      default:
        for (int left = operand_counts[opcode - 1]; left > 0; --left) table.leb128();
    }
  }
  return files;
}

void SourceMap::annotate(Listing& listing) const {
  listing.files = files_;
  std::vector<bool> vendors;
  for (const std::string& file : files_) vendors.push_back(is_vendors(file));

  // From the outside in, so the first line is the kernel's and the last is the innermost.
  for (const auto* spans : {&calls_, &lines_}) {
    for (const Span& span : *spans) {
      if (!span.source.line || vendors[span.source.file]) continue;
      auto site =
          std::partition_point(listing.sites.begin(), listing.sites.end(),
                               [&](const Site& at) { return at.position < span.code.begin; });
      for (; site != listing.sites.end() && site->position < span.code.end; ++site) {
        site->source = span.source;
        if (!site->caller.line) site->caller = span.source;
      }
    }
  }
}

}  // namespace kernelproof::sim::cdna
