// The C library's calls that hand a buffer to the kernel, which would fail on a guarded page.
#undef _FORTIFY_SOURCE  // it defines some of them inline
#include <dlfcn.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "sim/machine/races/page_traps.h"

using kernelproof::sim::PageTraps;

namespace {

bool announce_parts(const iovec* parts, size_t count, bool writes) {
  bool is_guarded = false;
  for (size_t at = 0; at < count; ++at) {
    is_guarded |= PageTraps::announce(parts[at].iov_base, parts[at].iov_len, writes);
  }
  return is_guarded;
}

}  // namespace

// Another thread may issue work, and so protect the buffer, while the call waits.
#define KP_ANNOUNCED(Result, name, parameters, arguments, announcement)                       \
  extern "C" __attribute__((visibility("default"))) Result name parameters {                  \
    static const auto next = reinterpret_cast<Result(*) parameters>(dlsym(RTLD_NEXT, #name)); \
    for (announcement;;) {                                                                    \
      const Result result = next arguments;                                                   \
      if (result != Result(-1) || errno != EFAULT || !announcement) return result;            \
    }                                                                                         \
  }
#define KP_BUFFER(name, Data, writes, more, passed)                         \
  KP_ANNOUNCED(ssize_t, name, (int file, Data* data, size_t n KP_ALL more), \
               (file, data, n KP_ALL passed), PageTraps::announce(data, n, writes))
#define KP_PARTS(name, writes, more, passed)                                     \
  KP_ANNOUNCED(ssize_t, name, (int file, const iovec* parts, int n KP_ALL more), \
               (file, parts, n KP_ALL passed), announce_parts(parts, n, writes))
#define KP_ITEMS(name, Data, writes)                                           \
  KP_ANNOUNCED(size_t, name, (Data * data, size_t size, size_t n, FILE* file), \
               (data, size, n, file), PageTraps::announce(data, size* n, writes))
#define KP_ALL(...) __VA_ARGS__

#undef fread_unlocked
#undef fwrite_unlocked

// clang-format off
KP_BUFFER(read, void, true, (), ())
KP_BUFFER(pread, void, true, (, off_t at), (, at))
KP_BUFFER(pread64, void, true, (, off64_t at), (, at))
KP_BUFFER(recv, void, true, (, int how), (, how))
KP_BUFFER(recvfrom, void, true, (, int how, sockaddr* from, socklen_t* size), (, how, from, size))
KP_BUFFER(write, const void, false, (), ())
KP_BUFFER(pwrite, const void, false, (, off_t at), (, at))
KP_BUFFER(pwrite64, const void, false, (, off64_t at), (, at))
KP_BUFFER(send, const void, false, (, int how), (, how))
KP_BUFFER(sendto, const void, false, (, int how, const sockaddr* to, socklen_t size), (, how, to, size))
KP_PARTS(readv, true, (), ())
KP_PARTS(preadv, true, (, off_t at), (, at))
KP_PARTS(preadv64, true, (, off64_t at), (, at))
KP_PARTS(preadv64v2, true, (, off64_t at, int how), (, at, how))
KP_PARTS(writev, false, (), ())
KP_PARTS(pwritev, false, (, off_t at), (, at))
KP_PARTS(pwritev64, false, (, off64_t at), (, at))
KP_PARTS(pwritev64v2, false, (, off64_t at, int how), (, at, how))
KP_ITEMS(fread, void, true)
KP_ITEMS(fread_unlocked, void, true)
KP_ITEMS(fwrite, const void, false)
KP_ITEMS(fwrite_unlocked, const void, false)
KP_ANNOUNCED(ssize_t, getrandom, (void* data, size_t n, unsigned how), (data, n, how),
             PageTraps::announce(data, n, true))
// clang-format on
