// The last error, and errors in words.
#include <cctype>
#include <set>

#include "sim/abi/common/calls.h"

namespace kernelproof::sim::abi {
namespace {

constexpr std::string_view kPrefix = "cudaError";

const char* name_of(Status status) {
#define KP_NAMED(name) \
  case Status::name: return "cudaError" #name
  switch (status) {
    case Status::Success:
      return "cudaSuccess";
      KP_NAMED(InvalidValue);
      KP_NAMED(MemoryAllocation);
      KP_NAMED(InvalidConfiguration);
      KP_NAMED(InvalidPitchValue);
      KP_NAMED(InvalidSymbol);
      KP_NAMED(InvalidMemcpyDirection);
      KP_NAMED(MissingConfiguration);
      KP_NAMED(InvalidDeviceFunction);
      KP_NAMED(NoDevice);
      KP_NAMED(InvalidDevice);
      KP_NAMED(InvalidKernelImage);
      KP_NAMED(DeviceUninitialized);
      KP_NAMED(NoKernelImageForDevice);
      KP_NAMED(InvalidPtx);
      KP_NAMED(FileNotFound);
      KP_NAMED(InvalidResourceHandle);
      KP_NAMED(IllegalState);
      KP_NAMED(SymbolNotFound);
      KP_NAMED(NotReady);
      KP_NAMED(IllegalAddress);
      KP_NAMED(LaunchOutOfResources);
      KP_NAMED(LaunchTimeout);
      KP_NAMED(PeerAccessAlreadyEnabled);
      KP_NAMED(PeerAccessNotEnabled);
      KP_NAMED(Assert);
      KP_NAMED(HostMemoryAlreadyRegistered);
      KP_NAMED(HostMemoryNotRegistered);
      KP_NAMED(LaunchFailure);
      KP_NAMED(CooperativeLaunchTooLarge);
      KP_NAMED(InvalidClusterSize);
      KP_NAMED(NotSupported);
      KP_NAMED(StreamCaptureUnsupported);
      KP_NAMED(StreamCaptureInvalidated);
      KP_NAMED(StreamCaptureMerge);
      KP_NAMED(StreamCaptureUnmatched);
      KP_NAMED(StreamCaptureUnjoined);
      KP_NAMED(StreamCaptureIsolation);
      KP_NAMED(StreamCaptureImplicit);
      KP_NAMED(CapturedEvent);
      KP_NAMED(StreamCaptureWrongThread);
      KP_NAMED(GraphExecUpdateFailure);
  }
#undef KP_NAMED
  return nullptr;
}

// "InvalidValue" gives "invalid value".
std::string in_words(std::string_view name) {
  std::string words;
  for (const char letter : name) {
    if (std::isupper(letter) && !words.empty()) words += ' ';
    words += std::tolower(letter);
  }
  return words;
}

}  // namespace

const char* kept_for_ever(std::string text) {
  static auto& kept = *new std::set<std::string>;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  return kept.insert(std::move(text)).first->c_str();
}

// A failed device goes on reporting its failure.
KP_EXPORT Status cudaPeekAtLastError() {
  call([](Runtime& cuda) {
    if (cuda.machine.devices) cuda.device();
  });
  return thread().last_error;
}

KP_EXPORT Status cudaGetLastError() {
  const Status status = cudaPeekAtLastError();
  thread().last_error = Status::Success;
  return status;
}

KP_EXPORT const char* cudaGetErrorName(Status status) {
  return name_of(status) ? name_of(status) : "unrecognized error code";
}

// For the thread's latest error, it adds the cause.
KP_EXPORT const char* cudaGetErrorString(Status status) {
  if (status == Status::Success) return "no error";
  if (!name_of(status)) return cudaGetErrorName(status);
  std::string words = in_words(name_of(status) + kPrefix.size());
  if (thread().latest.status == status) words += text({": ", thread().latest.what()});
  return kept_for_ever(words);
}

}  // namespace kernelproof::sim::abi
