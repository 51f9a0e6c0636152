// Which chip is simulated. This file is compiled once for each private copy, with KP_FIXED_CHIP.
#include <cstdio>
#include <cstdlib>

#include "sim/cdna/chip.h"

namespace kernelproof::sim::api {

const cdna::Chip& chip() {
  static const cdna::Chip* const chosen = [] {
#ifdef KP_FIXED_CHIP
    const char* name = KP_FIXED_CHIP;
#else
    const char* name = std::getenv("KERNELPROOF_SIM_ARCH");
    if (!name || !*name) name = "gfx950";
#endif
    for (const cdna::Chip& known : cdna::kChips) {
      if (known.name == name) return &known;
    }
    std::fprintf(stderr,
                 "kernelproof simulator: KERNELPROOF_SIM_ARCH is `%s`; expected gfx942 or gfx950\n",
                 name);
    std::_Exit(2);
  }();
  return *chosen;
}

}  // namespace kernelproof::sim::api
