#include "bindings/module.h"

#include "core/declined.h"

namespace kp {

const Backend& this_backend() {
  static const Backend linked = backend();
  return linked;
}

std::string declaration(const py::arg& parameter) { return parameter.name; }

std::string declaration(const py::arg_v& parameter) {
  return parameter.name + ("=" + std::string(py::repr(parameter.value)));
}

std::string docstring(const char* name, std::initializer_list<std::string> parameters,
                      const char* summary) {
  std::string listed;
  for (const std::string& parameter : parameters)
    listed += (listed.empty() ? "" : ", ") + parameter;
  return name + ("(" + listed) + ")\n--\n\n" + summary;
}

int execute_module(PyObject* object, std::initializer_list<void (*)(py::module_&)> add_ops) {
  try {
    py::detail::get_internals();
    auto module = py::reinterpret_borrow<py::module_>(object);
    module.attr("__backend__") = this_backend().name;
    module.attr("__variant__") = this_backend().variant;
    py::register_local_exception_translator([](std::exception_ptr thrown) {
      try {
        if (thrown) std::rethrow_exception(thrown);
      } catch (const Declined& limit) {
        PyErr_SetString(PyExc_NotImplementedError, limit.what());
      }
    });

    // Every parameter is an object that the binding checks, so each docstring has its own
    // signature.
    py::options options;
    options.disable_function_signatures();
    for (const auto add_op : add_ops) add_op(module);
    return 0;
  } catch (py::error_already_set& error) {
    error.restore();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_ImportError, error.what());
  }
  return -1;
}

}  // namespace kp
