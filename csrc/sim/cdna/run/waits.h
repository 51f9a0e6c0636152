// The counters of s_waitcnt. Data moves at once, but its registers are not to be touched, nor its
// shared memory read, until the wave has waited for it.
#pragma once

#include <memory>
#include <vector>

#include "sim/cdna/instruction.h"

namespace kernelproof::sim::cdna {

struct Request;

class Waits {
 public:
  explicit Waits(Wave& wave) : wave_(wave) {}

  // What a handler has to add about the instruction that is being issued.
  struct Note {
    uint32_t lds_address = 0;  // of a load straight into shared memory
    LaneMask lds_lanes = 0;
    bool only_shared = false;               // of a flat access
    std::shared_ptr<const Request> source;  // of that load, if other blocks can be signalled
  } note;

  void issue(const Instruction& in);
  void wait(uint32_t vector_left, uint32_t shared_left);
  // Reports an instruction that touches a pending register.
  void check(const Instruction& in) const;

  RegisterSet pending;

 private:
  struct Entry {
    const Instruction* in;
    Note note;
    bool delivers;              // a flat access raises both counters, but its data comes by one
    bool is_overtaken = false;  // by a signal
  };
  using Entries = std::vector<Entry>;

  bool retire(Entries& entries, size_t left);
  void recount();

  Wave& wave_;
  Entries vector_, shared_, scalar_;  // the first two finish in order, scalar loads in any
};

}  // namespace kernelproof::sim::cdna
