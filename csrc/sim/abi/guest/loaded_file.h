// A program or a library that this process has loaded, and changing it in memory.
#pragma once

#include <link.h>

#include <functional>
#include <string_view>

#include "sim/machine/elf.h"

namespace kernelproof::sim::abi {

// A function that the file defines. `entry` is where its record lies in memory, if it is exported.
struct Definition {
  std::string_view name;
  uint64_t address, bytes;
  Elf64_Sym* entry;
};

// By the names in its dynamic section.
bool is_named(const link_map& file, std::string_view stem);
bool needs(const link_map& file, std::string_view stem);

// Those in the section ".symtab" or ".dynsym" whose names `wanted` takes.
void for_each_function(const link_map& file, const char* table, bool (*wanted)(std::string_view),
                       const std::function<void(const std::vector<Definition>&)>& visit);

// False if the host does not allow it.
bool overwrite(uint64_t address, const void* bytes, size_t count);

}  // namespace kernelproof::sim::abi
