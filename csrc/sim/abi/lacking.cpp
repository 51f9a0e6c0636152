// A library that only mentions such a call still loads. Making the call is a finding, and fails.
#include "sim/abi/common/twins.h"

namespace kernelproof::sim::abi {

#define X(name) \
  KP_EXPORT Status name() { return lacking_call(#name); }
#include "sim/abi/cuda/lacking.inc"
#include "sim/abi/hip/lacking.inc"
#undef X

#define X(name) \
  KP_EXPORT Status name() { return twin<AsDriver, lacking_call>(#name); }
#include "sim/abi/driver/lacking.inc"
#undef X

}  // namespace kernelproof::sim::abi
