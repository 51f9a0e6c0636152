// Logs what the simulator cannot see of a process: that it started a program without it, and that
// it ended of its own accord. `kernelproof sim` preloads this library.
#include <dlfcn.h>
#include <limits.h>
#include <spawn.h>
#include <sys/syscall.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "sim/machine/log_file.h"

#define KP_EXPORT extern "C" __attribute__((visibility("default")))

namespace kernelproof::sim {
namespace {

char log_path[PATH_MAX];

// Before the program can change its environment.
__attribute__((constructor)) void find_log() {
  if (const char* path = std::getenv(kLogVariable)) {
    std::snprintf(log_path, sizeof log_path, "%s", path);
  }
}

// If this record is lost, the process counts as killed.
__attribute__((destructor)) void log_end() {
  char record[32];
  const int bytes = std::snprintf(record, sizeof record, "end\t%d\n", getpid());
  if (*log_path) append_record(log_path, record, bytes);
}

void log_file(const char* kind, const char* name) {
  char path[PATH_MAX], record[PATH_MAX + 16];
  if (!realpath(name, path)) std::snprintf(path, sizeof path, "%s", name);
  const int bytes = std::snprintf(record, sizeof record, "%s\t%s\n", kind, path);
  if (*log_path && append_record(log_path, record, bytes)) mark_incomplete(log_path);
}

bool sets(char* const* environment, const char* name, const char* part) {
  const size_t length = std::strlen(name);
  for (; environment && *environment; ++environment) {
    if (std::strncmp(*environment, name, length) == 0 && (*environment)[length] == '=') {
      return std::strstr(*environment + length, part);
    }
  }
  return false;
}

// Found as this library loads: in a forked child, the loader's lock may be held for ever.
void* const real_execve = dlsym(RTLD_NEXT, "execve");
void* const real_execvp = dlsym(RTLD_NEXT, "execvp");
void* const real_posix_spawn = dlsym(RTLD_NEXT, "posix_spawn");

// Another library's constructor may make the call before this one's has run.
void* original(void* found, const char* name) { return found ? found : dlsym(RTLD_NEXT, name); }

template <class... Arguments>
int start(void* call, const char* program, char* const* environment, Arguments... arguments) {
  if (!sets(environment, "LD_PRELOAD", "libkernelproof_watch") ||
      !sets(environment, kLogVariable, "/")) {
    log_file("escaped", program);
  }
  return reinterpret_cast<int (*)(Arguments...)>(call)(arguments...);
}

[[noreturn]] void leave(int status) {
  log_end();
  for (;;) syscall(SYS_exit_group, status);
}

}  // namespace

KP_EXPORT int execve(const char* path, char* const* words, char* const* environment) noexcept {
  return start(original(real_execve, "execve"), path, environment, path, words, environment);
}

KP_EXPORT int execvp(const char* name, char* const* words) noexcept {
  return start(original(real_execvp, "execvp"), name, environ, name, words);
}

KP_EXPORT int posix_spawn(pid_t* child, const char* path, const posix_spawn_file_actions_t* actions,
                          const posix_spawnattr_t* flags, char* const* words,
                          char* const* environment) {
  return start(original(real_posix_spawn, "posix_spawn"), path, environment, child, path, actions,
               flags, words, environment);
}

// These run no destructor.
KP_EXPORT void _exit(int status) { leave(status); }
KP_EXPORT void _Exit(int status) noexcept { leave(status); }

}  // namespace kernelproof::sim
