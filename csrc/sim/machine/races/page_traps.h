// Hears of the process's own accesses to protected pages. Other faults go to whoever had them.
#pragma once

#include "sim/machine/allocation.h"

namespace kernelproof::sim {

class PageTraps {
 public:
#if defined(__x86_64__)
  static constexpr bool kCanStep = true;
#else
  static constexpr bool kCanStep = false;
#endif
  // So many accesses at a time are seen one by one, and then only the first of each page.
  static constexpr uint32_t kMostSteps = 256;
  static constexpr int kOpen = PROT_READ | PROT_WRITE;
  static const uint64_t kPage;

  // Those that may be protected for this part of the allocation. They may be none.
  static AddressRange pages_of(const Allocation& allocation, AddressRange range);
  static bool protect(AddressRange pages, int protection);

  // It is called from a signal's handler, in code that was using the program's own data. So it may
  // allocate and lock.
  class Listener {
   public:
    // Returns whether the page is one of its own. If it `steps`, on_step follows the instruction.
    virtual bool on_fault(uint64_t address, bool& steps) = 0;
    virtual void on_step() = 0;
    // Returns whether it had to open a page.
    virtual bool on_system_call(AddressRange range, bool writes) = 0;
    virtual void lift() = 0;

   protected:
    ~Listener() = default;
  };

  // Takes the signals, again if the program has taken them since. False if it must not.
  static bool listen(Listener& listener);
  static void set_armed(bool is_armed);
  // Before the kernel reads or writes this memory for the process.
  static bool announce(const void* address, size_t bytes, bool writes);
  // Before the program sets its own handler for a signal.
  static void give_up(int number);
};

}  // namespace kernelproof::sim
