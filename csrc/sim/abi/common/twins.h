// A call is written once, under the name that CUDA's runtime gives it. Its twins are the same call
// under another name, and in another manner.
#pragma once

#include "sim/abi/common/runtime.h"
#include "sim/machine/setting.h"

namespace kernelproof::sim::abi {

// `nvcc --default-stream per-thread` renames the calls that use a stream, with a suffix.
struct OnOwnStream {
  Status result(Status status) const { return status; }
  const Setting<bool> own_stream{thread().defaults_to_own_stream, true};
};

// For the few calls whose meaning depends on the vendor's chip or its kind of code.
struct AsHip {
  Status result(Status status) const { return status; }
  const Setting<Vendor> vendor{thread().vendor, Vendor::Amd};
};

// The driver has fewer statuses than the runtime, and no last error.
struct AsDriver {
  Status result(Status status) const {
    switch (status) {
      case Status::InvalidConfiguration:
      case Status::InvalidPitchValue:
      case Status::InvalidMemcpyDirection: return Status::InvalidValue;
      case Status::InvalidSymbol: return Status::SymbolNotFound;
      case Status::InvalidDeviceFunction: return Status::InvalidResourceHandle;
      default: return status;
    }
  }
  const Setting<Status> last_error{thread().last_error, Status::Success};
};

struct AsDriverOnOwnStream : AsDriver {
  const OnOwnStream own_stream{};
};

template <class Manner, auto function, class... Arguments>
Status twin(Arguments... arguments) {
  const Manner manner{};
  return manner.result(function(arguments...));
}

template <class Manner, auto function, class... Arguments>
constexpr auto twin_of(Status (*)(Arguments...)) {
  return &twin<Manner, function, Arguments...>;
}

// An indirect function gives the template's instance its C name.
#define KP_TWIN(Manner, function, name)                \
  extern "C" decltype(&function) kp_resolve_##name() { \
    return twin_of<Manner, function>(function);        \
  }                                                    \
  KP_EXPORT decltype(function) name __attribute__((ifunc("kp_resolve_" #name)))

#define KP_PER_THREAD(function, suffix) KP_TWIN(OnOwnStream, function, function##suffix)
#define KP_HIP(function, name) KP_TWIN(AsHip, function, name)
#define KP_DRIVER(function, name) KP_TWIN(AsDriver, function, name)
// For a driver's call that uses a stream.
#define KP_DRIVER_PER_THREAD(function, name, suffix) \
  KP_DRIVER(function, name);                         \
  KP_TWIN(AsDriverOnOwnStream, function, name##suffix)

}  // namespace kernelproof::sim::abi
