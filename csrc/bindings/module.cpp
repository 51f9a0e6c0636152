#include "bindings/module.h"

namespace kp {

namespace py = pybind11;

const Backend& this_backend() {
  static const Backend linked = backend();
  return linked;
}

int execute_module(PyObject* object, void (*define)(py::module_&)) {
  try {
    py::detail::get_internals();
    auto module = py::reinterpret_borrow<py::module_>(object);
    module.attr("__backend__") = this_backend().name;
    module.attr("__variant__") = this_backend().variant;

    // Every parameter is an object that the binding checks, so each docstring has its own
    // signature.
    py::options options;
    options.disable_function_signatures();
    define(module);
    return 0;
  } catch (py::error_already_set& error) {
    error.restore();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_ImportError, error.what());
  }
  return -1;
}

}  // namespace kp
