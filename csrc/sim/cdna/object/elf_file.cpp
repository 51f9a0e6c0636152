#include "sim/cdna/object/elf_file.h"

#include <elf.h>

namespace kernelproof::sim::cdna {
namespace {

constexpr uint64_t kMaxLoadedBytes = 1ull << 30;
constexpr uint32_t kAbsolute64 = 3, kRelative64 = 13;  // kinds of relocation

template <class Entry>
std::vector<Entry> table(Bytes bytes, uint64_t count) {
  std::vector<Entry> entries;
  while (entries.size() < count) entries.push_back(bytes.read<Entry>());
  return entries;
}

struct Sections {
  const Elf64_Shdr& operator[](size_t index) const {
    if (index >= headers.size()) damaged("it refers to a section that it does not have");
    return headers[index];
  }
  std::string_view content(const Elf64_Shdr& section) const {
    return section.sh_type == SHT_NOBITS ? "" : file.from(section.sh_offset).take(section.sh_size);
  }
  template <class Entry>
  std::vector<Entry> entries(const Elf64_Shdr& section) const {
    return table<Entry>(Bytes(content(section), "a table"), section.sh_size / sizeof(Entry));
  }
  std::string_view name(size_t strings, uint64_t offset) const {
    return Bytes(content((*this)[strings]), "a table of names").from(offset).string();
  }

  Bytes file;
  std::vector<Elf64_Shdr> headers;
};

void load_segments(ElfFile& elf, Bytes file, const Elf64_Ehdr& header) {
  for (const auto& segment : table<Elf64_Phdr>(file.from(header.e_phoff), header.e_phnum)) {
    if (segment.p_type != PT_LOAD) continue;
    if (!AddressRange{0, kMaxLoadedBytes}.holds(segment.p_vaddr, segment.p_memsz) ||
        segment.p_filesz > segment.p_memsz) {
      damaged("a segment's size is impossible, or is more than 1 GiB");
    }
    const std::string_view content = file.from(segment.p_offset).take(segment.p_filesz);
    elf.memory.resize(std::max<size_t>(elf.memory.size(), segment.p_vaddr + segment.p_memsz));
    content.copy(elf.memory.data() + segment.p_vaddr, content.size());
    if (segment.p_flags & PF_X) elf.code = {segment.p_vaddr, segment.p_vaddr + content.size()};
  }
}

void read_relocations(ElfFile& elf, const Sections& sections, const Elf64_Shdr& section) {
  const auto symbols = sections.entries<Elf64_Sym>(sections[section.sh_link]);
  for (const auto& entry : sections.entries<Elf64_Rela>(section)) {
    const uint64_t kind = ELF64_R_TYPE(entry.r_info), symbol = ELF64_R_SYM(entry.r_info);
    if (symbol >= symbols.size() || !AddressRange{0, elf.memory.size()}.holds(entry.r_offset, 8)) {
      damaged("a relocation points outside the file");
    }
    if (kind != kAbsolute64 && kind != kRelative64) {
      throw Error(Status::NotSupported, text({"the simulator lacks relocations of type ", kind}));
    }
    if (kind == kAbsolute64 && symbols[symbol].st_shndx == SHN_UNDEF) {
      const auto name = sections.name(sections[section.sh_link].sh_link, symbols[symbol].st_name);
      throw Error(Status::InvalidKernelImage, text({"the code object lacks `", name, "`"}));
    }
    const uint64_t base = kind == kAbsolute64 ? symbols[symbol].st_value : 0;
    elf.relocations.push_back({entry.r_offset, base + entry.r_addend});
  }
}

}  // namespace

ElfFile::ElfFile(std::string_view bytes) {
  const Bytes file(bytes, "the file");
  const auto header = file.from(0).read<Elf64_Ehdr>();
  require(header.e_type == ET_DYN, Status::InvalidKernelImage,
          "the code object has not been linked: pass it through `ld.lld -shared`");
  load_segments(*this, file, header);

  const Sections sections{file, table<Elf64_Shdr>(file.from(header.e_shoff), header.e_shnum)};
  for (const Elf64_Shdr& section : sections.headers) {
    sections_[sections.name(header.e_shstrndx, section.sh_name)] = sections.content(section);
    if (section.sh_type == SHT_RELA && (section.sh_flags & SHF_ALLOC)) {
      read_relocations(*this, sections, section);
    }
    if (section.sh_type != SHT_SYMTAB && section.sh_type != SHT_DYNSYM) continue;
    for (const auto& symbol : sections.entries<Elf64_Sym>(section)) {
      if (symbol.st_shndx == SHN_UNDEF || symbol.st_shndx >= SHN_LORESERVE) continue;
      symbols[sections.name(section.sh_link, symbol.st_name)] = {
          symbol.st_value, symbol.st_size, ELF64_ST_TYPE(symbol.st_info) == STT_FUNC};
    }
  }
}

Bytes ElfFile::section(const char* name) const {
  return {sections_.count(name) ? sections_.at(name) : "", name};
}

}  // namespace kernelproof::sim::cdna
