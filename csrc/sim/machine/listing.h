// What reports need to know about a kernel's code, in any instruction set.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace kernelproof::sim {

struct SourceLine {
  uint32_t file = 0;  // index into Listing::files
  uint32_t line = 0;  // 0 when the code has no line information
};

// Whether it is a header or a library that came with a compiler.
inline bool is_vendor_file(const std::string& path) {
  for (const char* folder :
       {"-linux/include/", "/nvidia/cu", "/cuda/include/", "/include/cccl/", "/include/hip/",
        "/lib/clang/", "/triton/language/", "/include/c++/"}) {
    if (path.find(folder) != path.npos) return true;
  }
  return false;
}

// One instruction as it was written.
struct Site {
  std::string instruction;
  uint32_t position = 0;  // its line in the assembly, or its address
  SourceLine source;      // the innermost line that is not in a vendor's header
  SourceLine caller;      // the line of the kernel into which that was inlined

  bool heeds_flags = true;          // unless it runs alike whatever a flag that was read says
  bool is_cached_for_good = false;  // a load that need not see any store of its own launch

  // Of a global store under a guard, a bit that stands for it. Of a load whose value can reach
  // nothing but such stores, their bits. Otherwise 0.
  uint64_t stores = 0;
  static constexpr int kStoreBits = 62;
  static constexpr uint64_t kThroughOtherLanes = uint64_t{1} << kStoreBits;
};

// The ways in which a kernel's code can synchronise. The race check skips the others.
struct Habits {
  bool observes = false;            // a thread uses what a strong read gives it
  bool reads_global_flags = false;  // such a read may be of global memory
  bool waits = false;               // a loop may go on for what such a read gives
  bool has_device_fence = false;    // or a wider one
  bool has_block_fence = false;
  bool has_block_atomic = false;      // a strong access of block scope
  bool reads_asynchronously = false;  // from shared memory
  bool launches_dependents = false;
  bool can_await_grid = false;     // code for older chips cannot, and Thrust asks all the same
  bool has_relaxed_flags = false;  // strong loads and stores of global memory, not only atomics

  bool waits_for_global_flags() const { return waits && reads_global_flags; }
  bool signals_afar() const { return reads_global_flags || has_device_fence; }
  bool signals_between_blocks() const {
    return observes && (has_device_fence || has_relaxed_flags);
  }
};

struct Listing {
  std::string symbol;
  std::string name;    // demangled
  uint64_t image = 0;  // identifies the code that the kernel came from
  std::vector<std::string> files;
  std::vector<Site> sites;
  Habits habits;

  bool share_a_line(uint32_t first, uint32_t second) const {
    const SourceLine one = sites[first].source, other = sites[second].source;
    return first == second || (one.line && one.line == other.line && one.file == other.file);
  }

  std::string describe(SourceLine source) const {
    return source.line ? files[source.file] + ":" + std::to_string(source.line) : "";
  }

  // The source line if it is known, else the instruction.
  std::string locate(uint32_t site) const {
    const Site& found = sites[site];
    return found.source.line ? describe(found.source) : "`" + found.instruction + "`";
  }
};

}  // namespace kernelproof::sim
