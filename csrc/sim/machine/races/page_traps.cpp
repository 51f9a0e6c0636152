#include "sim/machine/races/page_traps.h"

#include <signal.h>
#include <ucontext.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "sim/machine/setting.h"

namespace kernelproof::sim {
namespace {

std::atomic<PageTraps::Listener*> the_listener;
std::atomic<bool> are_pages_protected;
struct sigaction earlier_fault_action, earlier_step_action;
thread_local bool is_stepping, is_own_change;
thread_local uint64_t last_stray_fault;

void set_stepping(void* context, bool steps) {
  is_stepping = steps;
#if defined(__x86_64__)
  constexpr greg_t kTrapFlag = 0x100;
  greg_t& flags = static_cast<ucontext_t*>(context)->uc_mcontext.gregs[REG_EFL];
  flags = steps ? flags | kTrapFlag : flags & ~kTrapFlag;
#endif
}

// The earlier handler may hand the signal back, and then gets the default.
void pass_on(int number, struct sigaction& earlier, bool recurs) {
  const Setting changing(is_own_change, true);
  sigaction(number, &earlier, nullptr);
  earlier = {};
  if (!recurs) raise(number);
}

void handle_fault(int number, siginfo_t* info, void* context) {
  const int error = errno;
  const uint64_t address = reinterpret_cast<uint64_t>(info->si_addr);
  bool steps = false;
  if (info->si_code == SEGV_ACCERR && the_listener.load()->on_fault(address, steps)) {
    last_stray_fault = 0;
    if (steps && !sigismember(&static_cast<ucontext_t*>(context)->uc_sigmask, SIGTRAP)) {
      set_stepping(context, true);
    }
  } else if (info->si_code != SEGV_ACCERR || std::exchange(last_stray_fault, address) == address) {
    // It had one more try, as another thread may just have opened the page.
    pass_on(number, earlier_fault_action, info->si_code > 0);
  }
  errno = error;
}

void handle_step(int number, siginfo_t*, void* context) {
  if (!is_stepping) return pass_on(number, earlier_step_action, false);
  const int error = errno;
  set_stepping(context, false);
  the_listener.load()->on_step();
  errno = error;
}

void take(int number, void (*handler)(int, siginfo_t*, void*), struct sigaction& earlier) {
  const Setting changing(is_own_change, true);
  struct sigaction own = {}, current;
  own.sa_sigaction = handler, own.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART;
  sigaction(number, &own, &current);
  if (current.sa_sigaction != handler) earlier = current;
}

}  // namespace

const uint64_t PageTraps::kPage = sysconf(_SC_PAGESIZE);

AddressRange PageTraps::pages_of(const Allocation& allocation, AddressRange range) {
  const AddressRange pages{range.begin & -kPage, (range.end + kPage - 1) & -kPage};
  if (allocation.kind != MemoryKind::Registered) return pages;
  // The program may keep anything beside it.
  return {std::max(pages.begin, (allocation.range.begin + kPage - 1) & -kPage),
          std::min(pages.end, allocation.range.end & -kPage)};
}

bool PageTraps::protect(AddressRange pages, int protection) {
  return !mprotect(reinterpret_cast<void*>(pages.begin), pages.end - pages.begin, protection);
}

bool PageTraps::listen(Listener& listener) {
  static const bool is_allowed = !std::getenv("KERNELPROOF_SIM_NO_HOST_GUARD");
  if (!is_allowed) return false;
  the_listener = &listener;
  take(SIGSEGV, handle_fault, earlier_fault_action);
  if (kCanStep) take(SIGTRAP, handle_step, earlier_step_action);
  return true;
}

void PageTraps::set_armed(bool is_armed) { are_pages_protected = is_armed; }

bool PageTraps::announce(const void* address, size_t bytes, bool writes) {
  const uint64_t begin = reinterpret_cast<uint64_t>(address);
  return are_pages_protected && the_listener.load()->on_system_call({begin, begin + bytes}, writes);
}

void PageTraps::give_up(int number) {
  if ((number != SIGSEGV && number != SIGTRAP) || !are_pages_protected || is_own_change) return;
  the_listener.load()->lift();
}

}  // namespace kernelproof::sim
