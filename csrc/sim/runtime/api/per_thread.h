// `nvcc --default-stream per-thread` renames the calls that use a stream, with a suffix.
#pragma once

#include <utility>

#include "sim/runtime/api/runtime.h"

namespace kernelproof::sim::api {

template <auto function, class... Arguments>
Status on_own_stream(Arguments... arguments) {
  const bool before = std::exchange(thread().defaults_to_own_stream, true);
  const Status status = function(arguments...);
  thread().defaults_to_own_stream = before;
  return status;
}

template <auto function, class... Arguments>
constexpr auto twin_of(Status (*)(Arguments...)) {
  return &on_own_stream<function, Arguments...>;
}

// Exports the renamed call. An indirect function gives the template's instance its C name.
#define KP_PER_THREAD(name, suffix)                                              \
  extern "C" decltype(&name) kp_resolve_##name() { return twin_of<name>(name); } \
  KP_EXPORT decltype(name) name##suffix __attribute__((ifunc("kp_resolve_" #name)))

}  // namespace kernelproof::sim::api
