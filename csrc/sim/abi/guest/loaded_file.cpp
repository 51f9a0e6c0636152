#include "sim/abi/guest/loaded_file.h"

#include <sys/mman.h>
#include <unistd.h>

#include "sim/machine/mapped_file.h"

namespace kernelproof::sim::abi {
namespace {

bool lists(const link_map& file, int64_t tag, std::string_view stem) {
  const char* names = nullptr;
  for (const ElfW(Dyn)* entry = file.l_ld; entry && entry->d_tag; ++entry) {
    if (entry->d_tag != DT_STRTAB) continue;
    const uint64_t at = entry->d_un.d_ptr;  // the loader relocates it where it can write
    names = reinterpret_cast<const char*>(at < file.l_addr ? at + file.l_addr : at);
  }
  for (const ElfW(Dyn)* entry = file.l_ld; names && entry->d_tag; ++entry) {
    if (entry->d_tag != tag) continue;
    if (std::string_view(names + entry->d_un.d_val).substr(0, stem.size()) == stem) return true;
  }
  return false;
}

}  // namespace

bool is_named(const link_map& file, std::string_view stem) { return lists(file, DT_SONAME, stem); }
bool needs(const link_map& file, std::string_view stem) { return lists(file, DT_NEEDED, stem); }

void for_each_function(const link_map& file, const char* table, bool (*wanted)(std::string_view),
                       const std::function<void(const std::vector<Definition>&)>& visit) {
  const MappedFile mapped(file.l_name);
  try {
    const Elf elf(mapped.bytes());
    const Elf64_Shdr* symbols = elf.find(table);
    if (!symbols) return;
    auto* const entries = reinterpret_cast<Elf64_Sym*>(file.l_addr + symbols->sh_addr);
    std::vector<Definition> found;
    for (size_t index = 0; index < symbols->sh_size / sizeof(Elf64_Sym); ++index) {
      const Elf64_Sym symbol = elf.symbol(*symbols, index);
      if (ELF64_ST_TYPE(symbol.st_info) != STT_FUNC || symbol.st_shndx == SHN_UNDEF) continue;
      const std::string_view name = elf.name_of(*symbols, symbol);
      if (!wanted(name)) continue;
      found.push_back({name, file.l_addr + symbol.st_value, symbol.st_size,
                       symbols->sh_addr ? entries + index : nullptr});
    }
    visit(found);
  } catch (const Error&) {
    // The loader needs no section headers, so a file may run with damaged ones.
  }
}

// The page may hold code as well, so it stays executable.
bool overwrite(uint64_t address, const void* bytes, size_t count) {
  const uint64_t first = address & -uint64_t(sysconf(_SC_PAGESIZE));
  void* const pages = reinterpret_cast<void*>(first);
  if (mprotect(pages, address + count - first, PROT_READ | PROT_WRITE | PROT_EXEC)) return false;
  char* const target = reinterpret_cast<char*>(address);
  std::memcpy(target, bytes, count);
  __builtin___clear_cache(target, target + count);
  return mprotect(pages, address + count - first, PROT_READ | PROT_EXEC) == 0;
}

}  // namespace kernelproof::sim::abi
