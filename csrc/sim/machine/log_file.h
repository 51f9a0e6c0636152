// Appending to a log that several processes share. It needs only the C library.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <ctime>

namespace kernelproof::sim {

// The variables that name logs. `kernelproof sim` reads the first, and the verifier the second.
constexpr const char* kLogVariable = "KERNELPROOF_SIM_LOG";
constexpr const char* kWitnessVariable = "KERNELPROOF_SIM_WITNESS";

// A log in /proc is its reader's descriptor of a nameless file. Once the reader has gone, the same
// path may lead to someone else's file.
inline bool leads_elsewhere(const char* path) {
  struct stat status;
  return std::strncmp(path, "/proc/", 6) == 0 && stat(path, &status) == 0 &&
         (status.st_nlink > 0 || !S_ISREG(status.st_mode));
}

// One write, so that records do not mix. Returns 0 or an errno.
inline int append_record(const char* path, const char* record, size_t bytes) {
  if (leads_elsewhere(path)) return ENOENT;
  const int file = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
  if (file < 0) return errno;

  // A limit on file sizes would otherwise kill the process before it could report the loss.
  sigset_t too_large, before;
  sigemptyset(&too_large);
  sigaddset(&too_large, SIGXFSZ);
  sigprocmask(SIG_BLOCK, &too_large, &before);
  const ssize_t written = write(file, record, bytes);
  const int error = written < 0 ? errno : size_t(written) < bytes ? ENOSPC : 0;
  const timespec at_once{};
  if (error == EFBIG) sigtimedwait(&too_large, nullptr, &at_once);
  sigprocmask(SIG_SETMASK, &before, nullptr);
  close(file);
  return error;
}

// Tells the reader that a record is missing, in a way that takes no space and no descriptor.
inline void mark_incomplete(const char* path) {
  if (!leads_elsewhere(path)) chmod(path, S_IRUSR);
}

}  // namespace kernelproof::sim
