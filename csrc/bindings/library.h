// Which library an array belongs to, and what that library offers.
#pragma once

#include "bindings/argument.h"
#include "bindings/dlpack.h"

namespace kp {

enum class Library { numpy, torch, other };

struct Origin {
  Library library;
  const dlpack::ExchangeApi* api;  // null for numpy, or if it has none of the version that we speak
};

Origin origin_of(py::handle array);

// An array without the exchange API may name its stream in the CUDA array interface, as CuPy does.
intptr_t declared_stream(py::handle array, int32_t device_type);

}  // namespace kp
