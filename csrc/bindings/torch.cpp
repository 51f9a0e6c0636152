#include "bindings/torch.h"

namespace kp {
namespace {

py::object find(py::handle owner, const char* name) {
  return owner && py::hasattr(owner, name) ? py::getattr(owner, name) : py::object();
}

py::object checked(PyObject* result) {
  if (!result) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

// By vectorcall, as pybind11 would build a tuple for each call.
bool says(const py::object& function, py::handle argument = {}) {
  if (!function) return false;
  PyObject* const arguments[] = {argument.ptr()};
  return PyObject_IsTrue(
      checked(PyObject_Vectorcall(function.ptr(), arguments, argument ? 1 : 0, nullptr)).ptr());
}

bool has_dispatch_key(const char* state, const char* key) {
  const py::object core = py::module_::import("torch").attr("_C");
  const py::object value = find(core.attr("DispatchKey"), key);
  return value && says(core.attr(state), value);
}

// The torch.autograd.Function of forbid_backward. Its arguments are the tensor, the op's name, and
// the sources.
py::object define_no_gradient() {
  const py::cpp_function forward(
      [](py::handle context, py::handle written, py::handle op, py::args) {
        context.attr("op") = op;
        context.attr("mark_dirty")(written);
        return py::reinterpret_borrow<py::object>(written);
      });
  const py::cpp_function backward([](py::handle context, py::args) {
    throw std::runtime_error(context.attr("op").cast<std::string>() +
                             " has no gradient, and this backward pass leads through its result. "
                             "Detach the result, or call it under torch.no_grad().");
  });
  py::dict members;
  members["forward"] = py::staticmethod(forward);
  members["backward"] = py::staticmethod(backward);
  const py::object base = py::module_::import("torch.autograd").attr("Function");
  return py::type::of(base)("NoGradient", py::make_tuple(base), members);
}

}  // namespace

Torch::Torch() {
  const py::object torch = py::module_::import("torch"), core = find(torch, "_C");
  tensor_ = find(torch, "Tensor");
  is_neg_ = find(tensor_, "is_neg");
  is_zero_tensor_ = find(tensor_, "_is_zerotensor");
  storage_offset_ = find(tensor_, "storage_offset");
  is_tracing_ = find(core, "_is_tracing");
  dispatch_modes_ = find(core, "_len_torch_dispatch_stack");
  has_function_mode_ = find(core, "_is_torch_function_mode_enabled");
  is_grad_enabled_ = find(torch, "is_grad_enabled");
  forward_ad_ = find(find(torch, "autograd"), "forward_ad");
  increment_version_ = find(core, "_increment_version");
  try {
    if (increment_version_) increment_version_(py::tuple()), increments_many_ = true;
  } catch (const py::error_already_set& error) {  // an older torch takes one tensor
    if (!error.matches(PyExc_Exception)) throw;
  }
}

const Torch& Torch::get() {
  static const Torch* torch = nullptr;  // an import may drop the GIL, so not under a static's lock
  if (!torch) torch = new Torch;
  return *torch;
}

bool Torch::redefines_ops(py::handle tensor) const {
  const py::object own = find(py::type::handle_of(tensor), "__torch_dispatch__");
  return own && !own.is(find(tensor_, "__torch_dispatch__"));
}

bool Torch::is_neg(py::handle tensor) const { return says(is_neg_, tensor); }

bool Torch::is_zero_tensor(py::handle tensor) const { return says(is_zero_tensor_, tensor); }

int64_t Torch::storage_offset(py::handle tensor) const {
  return storage_offset_ ? storage_offset_(tensor).cast<int64_t>() : 0;
}

void Torch::expect_unrecorded(const char* op) const {
  // A tracer that works before dispatch is on no stack, but comes with a function mode.
  if (says(is_tracing_) ||
      (says(dispatch_modes_) &&
       !has_dispatch_key("_dispatch_tls_is_dispatch_key_excluded", "Python")) ||
      (says(has_function_mode_) &&
       has_dispatch_key("_dispatch_tls_is_dispatch_key_included", "PreDispatch"))) {
    throw std::runtime_error(std::string(op) +
                             ": torch is tracing or in a dispatch mode, and would miss this call. "
                             "Call kernelproof.ops." +
                             op + " with torch tensors, which it can record.");
  }
}

bool Torch::is_grad_enabled() const { return says(is_grad_enabled_); }

bool Torch::requires_grad(py::handle tensor) const {
  static PyObject* const name = PyUnicode_InternFromString("requires_grad");
  return checked(PyObject_GetAttr(tensor.ptr(), name)).ptr() == Py_True;
}

bool Torch::is_in_dual_level() const {
  static PyObject* const name = PyUnicode_InternFromString("_current_level");
  return forward_ad_ &&
         PyLong_AsLong(checked(PyObject_GetAttr(forward_ad_.ptr(), name)).ptr()) >= 0;
}

bool Torch::has_tangent(py::handle tensor) const {
  return !forward_ad_.attr("unpack_dual")(tensor).attr("tangent").is_none();
}

void Torch::increment_versions(const py::tuple& tensors) const {
  if (increments_many_) return void(says(increment_version_, tensors));
  for (const py::handle tensor : tensors) {
    if (increment_version_ && !says(tensor.attr("is_inference"))) increment_version_(tensor);
  }
}

void Torch::forbid_backward(const char* op, py::handle written, const py::list& sources) const {
  if (!no_gradient_) no_gradient_ = define_no_gradient();
  no_gradient_.attr("apply")(written, op, *sources);
}

}  // namespace kp
