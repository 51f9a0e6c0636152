// Which library an array belongs to, and what that library offers.
#pragma once

#include <functional>

#include "bindings/argument.h"
#include "bindings/dlpack.h"

namespace kp {

enum class Library { numpy, torch, cupy, other };

struct Origin {
  Library library;
  const dlpack::ExchangeApi* api;  // null unless we use it, and it has the version that we speak
  bool redefines_ops;              // a tensor subclass with its own __torch_dispatch__
};

Origin origin_of(py::handle array);

// Does `work` with the array's device current, as CuPy goes by that device.
py::object on_cupy_device(py::handle array, const std::function<py::object(py::handle cupy)>& work);

// An array without the exchange API may name its stream in the CUDA array interface.
intptr_t declared_stream(py::handle array, int32_t device_type);

}  // namespace kp
