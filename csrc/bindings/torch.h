// What torch knows of a tensor and of the calling thread, and DLPack does not carry. It is all
// asked in Python, as the modules do not link libtorch.
#pragma once

#include "bindings/argument.h"

namespace kp {

class Torch {
 public:
  // For a caller who holds the GIL and a tensor.
  static const Torch& get();

  bool redefines_ops(py::handle tensor) const;
  bool is_neg(py::handle tensor) const;
  bool is_zero_tensor(py::handle tensor) const;
  int64_t storage_offset(py::handle tensor) const;

  // Throws std::runtime_error if a tracer or a dispatch mode is at work: it would miss the call.
  void expect_unrecorded(const char* op) const;

  bool is_grad_enabled() const;
  bool requires_grad(py::handle tensor) const;
  bool is_in_dual_level() const;
  bool has_tangent(py::handle tensor) const;
  void increment_versions(const py::tuple& tensors) const;

  // Makes `written` depend on `sources` through a step whose backward raises.
  void forbid_backward(const char* op, py::handle written, const py::list& sources) const;

 private:
  Torch();

  // Torch adds to these from version to version. One that it lacks is null, and means "no".
  py::object tensor_, is_neg_, is_zero_tensor_, storage_offset_, is_tracing_, dispatch_modes_,
      has_function_mode_, is_grad_enabled_, forward_ad_, increment_version_;
  bool increments_many_ = false;
  mutable py::object no_gradient_;
};

}  // namespace kp
