// Which source line each instruction came from, if the code was compiled with -g.
#pragma once

#include "sim/machine/allocation.h"
#include "sim/machine/elf.h"
#include "sim/machine/listing.h"

namespace kernelproof::sim::cdna {

class SourceMap {
 public:
  // Debugging information that cannot be read counts as absent, as it does to a real loader.
  explicit SourceMap(const Elf& elf);

  // Gives lines to the listing's sites, whose positions are addresses in ascending order.
  void annotate(Listing& listing) const;

 private:
  struct Span {
    AddressRange code;
    SourceLine source;
  };

  // Returns the place in `files_` of each file that the table numbers.
  std::vector<uint32_t> read_files(const Elf& elf, Bytes header, uint32_t version);
  std::vector<uint32_t> read_line_table(const Elf& elf, Bytes table);

  std::vector<std::string> files_;
  std::vector<Span> lines_, calls_;
};

}  // namespace kernelproof::sim::cdna
