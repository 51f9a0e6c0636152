// The sections, segments and symbols of a 64-bit ELF file, which may be damaged anywhere.
#pragma once

#include <elf.h>

#include <map>
#include <vector>

#include "sim/machine/bytes.h"

namespace kernelproof::sim {

// Refers to the file's bytes, which must outlive it.
class Elf {
 public:
  static bool starts(std::string_view file) { return file.substr(0, SELFMAG) == ELFMAG; }
  static Elf64_Ehdr header_of(std::string_view file) {
    return Bytes(file, "its header").read<Elf64_Ehdr>();
  }

  explicit Elf(std::string_view file)
      : header(header_of(file)),
        sections(table<Elf64_Shdr>(Bytes(file, "the file").from(header.e_shoff), header.e_shnum)),
        file_(file, "the file") {
    for (size_t index = 0; index < sections.size(); ++index) {
      indices_[name(header.e_shstrndx, sections[index].sh_name)] = index;
    }
  }

  std::vector<Elf64_Phdr> segments() const {
    return table<Elf64_Phdr>(file_.from(header.e_phoff), header.e_phnum);
  }
  std::string_view content(const Elf64_Phdr& segment) const {
    return file_.from(segment.p_offset).take(segment.p_filesz);
  }

  // Null if there is no such section.
  const Elf64_Shdr* find(const char* name) const {
    return indices_.count(name) ? &sections[indices_.at(name)] : nullptr;
  }
  // Empty if there is no such section.
  Bytes section(const char* name) const { return {find(name) ? content(*find(name)) : "", name}; }
  std::string_view content(const Elf64_Shdr& section) const {
    return section.sh_type == SHT_NOBITS ? "" : file_.from(section.sh_offset).take(section.sh_size);
  }
  std::string_view name_of(const Elf64_Shdr& section) const {
    return name(header.e_shstrndx, section.sh_name);
  }
  const Elf64_Shdr& linked_to(const Elf64_Shdr& section) const { return at(section.sh_link); }

  template <class Entry>
  std::vector<Entry> entries(const Elf64_Shdr& section) const {
    return table<Entry>(Bytes(content(section), "a table"), section.sh_size / sizeof(Entry));
  }

  Elf64_Sym symbol(const Elf64_Shdr& symbols, uint32_t index) const {
    return Bytes(content(symbols), "a table").from(index * sizeof(Elf64_Sym)).read<Elf64_Sym>();
  }
  std::string_view name_of(const Elf64_Shdr& symbols, const Elf64_Sym& symbol) const {
    return name(symbols.sh_link, symbol.st_name);
  }

  const Elf64_Ehdr header;
  const std::vector<Elf64_Shdr> sections;

 private:
  template <class Entry>
  static std::vector<Entry> table(Bytes bytes, uint64_t count) {
    std::vector<Entry> entries;
    while (entries.size() < count) entries.push_back(bytes.read<Entry>());
    return entries;
  }

  const Elf64_Shdr& at(size_t index) const {
    if (index >= sections.size()) damaged("it refers to a section that it does not have");
    return sections[index];
  }
  std::string_view name(size_t strings, uint64_t offset) const {
    return Bytes(content(at(strings)), "a table of names").from(offset).string();
  }

  Bytes file_;
  std::map<std::string_view, size_t> indices_;
};

}  // namespace kernelproof::sim
