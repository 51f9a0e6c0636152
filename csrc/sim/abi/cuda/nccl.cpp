// NCCL's kernels wait for each other, and here no two run at once. So it is stopped as it starts,
// before it opens sockets and loads them all.
#include "sim/abi/common/runtime.h"

#define KP_REFUSED(name)                        \
  KP_EXPORT int name() {                        \
    constexpr int kInvalidUsage = 5;            \
    kernelproof::sim::abi::lacking_call(#name); \
    return kInvalidUsage;                       \
  }

KP_REFUSED(ncclGetUniqueId)
KP_REFUSED(ncclCommInitAll)
KP_REFUSED(ncclCommInitRank)
KP_REFUSED(ncclCommInitRankConfig)
KP_REFUSED(ncclCommInitRankScalable)
