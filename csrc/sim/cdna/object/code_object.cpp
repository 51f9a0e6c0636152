#include "sim/cdna/object/code_object.h"

namespace kernelproof::sim::cdna {
namespace {

constexpr uint64_t kMaxLoadedBytes = 1ull << 30;
constexpr uint32_t kAbsolute64 = 3, kRelative64 = 13;  // kinds of relocation

void load_segments(CodeObject& elf) {
  for (const Elf64_Phdr& segment : elf.segments()) {
    if (segment.p_type != PT_LOAD) continue;
    if (!AddressRange{0, kMaxLoadedBytes}.holds(segment.p_vaddr, segment.p_memsz) ||
        segment.p_filesz > segment.p_memsz) {
      damaged("a segment's size is impossible, or is more than 1 GiB");
    }
    const std::string_view content = elf.content(segment);
    elf.memory.resize(std::max<size_t>(elf.memory.size(), segment.p_vaddr + segment.p_memsz));
    content.copy(elf.memory.data() + segment.p_vaddr, content.size());
    if (segment.p_flags & PF_X) elf.code = {segment.p_vaddr, segment.p_vaddr + content.size()};
  }
}

void read_relocations(CodeObject& elf, const Elf64_Shdr& section) {
  const Elf64_Shdr& symbols = elf.linked_to(section);
  for (const auto& entry : elf.entries<Elf64_Rela>(section)) {
    const uint64_t kind = ELF64_R_TYPE(entry.r_info);
    const Elf64_Sym symbol = elf.symbol(symbols, ELF64_R_SYM(entry.r_info));
    if (!AddressRange{0, elf.memory.size()}.holds(entry.r_offset, 8)) {
      damaged("a relocation points outside the file");
    }
    if (kind != kAbsolute64 && kind != kRelative64) {
      throw Error(Status::NotSupported, text({"the simulator lacks relocations of type ", kind}));
    }
    if (kind == kAbsolute64 && symbol.st_shndx == SHN_UNDEF) {
      const auto name = elf.name_of(symbols, symbol);
      throw Error(Status::InvalidKernelImage, text({"the code object lacks `", name, "`"}));
    }
    const uint64_t base = kind == kAbsolute64 ? symbol.st_value : 0;
    elf.relocations.push_back({entry.r_offset, base + entry.r_addend});
  }
}

}  // namespace

CodeObject::CodeObject(std::string_view file) : Elf(file) {
  require(header.e_type == ET_DYN, Status::InvalidKernelImage,
          "the code object has not been linked: pass it through `ld.lld -shared`");
  load_segments(*this);
  for (const Elf64_Shdr& section : sections) {
    if (section.sh_type == SHT_RELA && (section.sh_flags & SHF_ALLOC)) {
      read_relocations(*this, section);
    }
    if (section.sh_type != SHT_SYMTAB && section.sh_type != SHT_DYNSYM) continue;
    for (const auto& symbol : entries<Elf64_Sym>(section)) {
      if (symbol.st_shndx == SHN_UNDEF || symbol.st_shndx >= SHN_LORESERVE) continue;
      symbols[name_of(section, symbol)] = {symbol.st_value, symbol.st_size,
                                           ELF64_ST_TYPE(symbol.st_info) == STT_FUNC};
    }
  }
}

}  // namespace kernelproof::sim::cdna
