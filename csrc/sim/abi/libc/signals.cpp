// The C library's calls by which a program would keep the guard of host memory from its faults.
#include <dlfcn.h>
#include <signal.h>

#include "sim/machine/races/page_traps.h"

using kernelproof::sim::PageTraps;

#define KP_EXPORT extern "C" __attribute__((visibility("default")))
#define KP_NEXT(name) \
  static const auto next = reinterpret_cast<decltype(&name)>(dlsym(RTLD_NEXT, #name))

namespace {

// A fault while its signal is blocked ends the process, so no program gains by blocking it.
int without_faults(int (*change)(int, const sigset_t*, sigset_t*), int how, const sigset_t* set,
                   sigset_t* old) {
  if (!set || how == SIG_UNBLOCK) return change(how, set, old);
  sigset_t own = *set;
  sigdelset(&own, SIGSEGV);
  return change(how, &own, old);
}

}  // namespace

KP_EXPORT int pthread_sigmask(int how, const sigset_t* set, sigset_t* old) noexcept {
  KP_NEXT(pthread_sigmask);
  return without_faults(next, how, set, old);
}

KP_EXPORT int sigprocmask(int how, const sigset_t* set, sigset_t* old) noexcept {
  KP_NEXT(sigprocmask);
  return without_faults(next, how, set, old);
}

KP_EXPORT int sigaction(int number, const struct sigaction* action,
                        struct sigaction* old) noexcept {
  KP_NEXT(sigaction);
  if (action) PageTraps::give_up(number);
  return next(number, action, old);
}

KP_EXPORT sighandler_t signal(int number, sighandler_t handler) noexcept {
  KP_NEXT(signal);
  PageTraps::give_up(number);
  return next(number, handler);
}
