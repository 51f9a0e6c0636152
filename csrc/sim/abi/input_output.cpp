// The C library's calls that hand a buffer to the kernel, which would fail on a guarded page.
#undef _FORTIFY_SOURCE  // it defines some of them inline
#include <dlfcn.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cstdio>

#include "sim/machine/races/page_traps.h"

using kernelproof::sim::PageTraps;

#define KP_ANNOUNCED(Result, name, parameters, arguments, announcement)                       \
  extern "C" __attribute__((visibility("default"))) Result name parameters {                  \
    static const auto next = reinterpret_cast<Result(*) parameters>(dlsym(RTLD_NEXT, #name)); \
    announcement;                                                                             \
    return next arguments;                                                                    \
  }
#define KP_FILLS(bytes) PageTraps::announce(data, bytes, true)
#define KP_SENDS(bytes) PageTraps::announce(data, bytes, false)

// clang-format off
KP_ANNOUNCED(ssize_t, read, (int file, void* data, size_t n), (file, data, n), KP_FILLS(n))
KP_ANNOUNCED(ssize_t, pread, (int file, void* data, size_t n, off_t at), (file, data, n, at),
             KP_FILLS(n))
KP_ANNOUNCED(ssize_t, pread64, (int file, void* data, size_t n, off64_t at), (file, data, n, at),
             KP_FILLS(n))
KP_ANNOUNCED(ssize_t, recv, (int file, void* data, size_t n, int how), (file, data, n, how),
             KP_FILLS(n))
KP_ANNOUNCED(size_t, fread, (void* data, size_t size, size_t n, FILE* file), (data, size, n, file),
             KP_FILLS(size * n))
KP_ANNOUNCED(ssize_t, write, (int file, const void* data, size_t n), (file, data, n), KP_SENDS(n))
KP_ANNOUNCED(ssize_t, pwrite, (int file, const void* data, size_t n, off_t at), (file, data, n, at),
             KP_SENDS(n))
KP_ANNOUNCED(ssize_t, pwrite64, (int file, const void* data, size_t n, off64_t at),
             (file, data, n, at), KP_SENDS(n))
KP_ANNOUNCED(ssize_t, send, (int file, const void* data, size_t n, int how), (file, data, n, how),
             KP_SENDS(n))
KP_ANNOUNCED(size_t, fwrite, (const void* data, size_t size, size_t n, FILE* file),
             (data, size, n, file), KP_SENDS(size * n))
KP_ANNOUNCED(ssize_t, writev, (int file, const iovec* parts, int n), (file, parts, n),
             for (int at = 0; at < n; ++at) {
               PageTraps::announce(parts[at].iov_base, parts[at].iov_len, false);
             })
// clang-format on
