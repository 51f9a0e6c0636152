// Which library an array belongs to, and what that library offers.
#pragma once

#include "bindings/argument.h"
#include "bindings/dlpack.h"

namespace kp {

enum class Library { numpy, torch, other };

// Goes by name, so that neither torch nor numpy is imported for a caller who uses the other.
Library library_of(py::handle array);

// Null if its type has none of the major version that we speak.
const dlpack::ExchangeApi* exchange_api(py::handle array);

// An array without the exchange API may name its stream in the CUDA array interface, as CuPy does.
intptr_t declared_stream(py::handle array, int32_t device_type);

}  // namespace kp
