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

  std::vector<std::string> files_;
  std::vector<Span> lines_, calls_;
};

}  // namespace kernelproof::sim::cdna
