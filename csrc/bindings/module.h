// Puts ops into the xllm_* extension modules.
//
// csrc/ops/<op>/bind.cpp defines kp::bindings::<op>::add_to_<module>(py::module_&). The build reads
// the module's name from that function's, and writes one KP_MODULE for each name that it finds.
#pragma once

#include <pybind11/pybind11.h>

#include "bindings/argument.h"
#include "core/backend.h"

namespace kp {

const Backend& this_backend();

namespace bindings {
using namespace py::literals;
}

// "name", or "name=default".
std::string declaration(const py::arg& parameter);
std::string declaration(const py::arg_v& parameter);

// Starts with the signature, in the form that `inspect` reads.
std::string docstring(const char* name, std::initializer_list<std::string> parameters,
                      const char* summary);

// Each parameter is "name"_a, or "name"_a = its default.
template <typename Function, typename... Parameters>
void define(py::module_& module, const char* name, Function* function, const char* summary,
            const Parameters&... parameters) {
  if (this_backend().lacks && this_backend().lacks(name)) return;
  module.def(name, function, parameters...,
             docstring(name, {declaration(parameters)...}, summary).c_str());
}

int execute_module(PyObject* module, std::initializer_list<void (*)(py::module_&)> add_ops);

}  // namespace kp

// In place of PYBIND11_MODULE, which caches a module by its name: a second back end's xllm_norm
// would come back as the first one's.
#define KP_MODULE(name, ...)                                                                      \
  extern "C" __attribute__((visibility("default"))) PyObject* PyInit_##name() {                   \
    int (*execute)(PyObject*) = [](PyObject* m) { return kp::execute_module(m, {__VA_ARGS__}); }; \
    static PyModuleDef_Slot slots[] = {{Py_mod_exec, reinterpret_cast<void*>(execute)}, {}};      \
    static const char doc[] = "Kernels of kernelproof.";                                          \
    static PyModuleDef definition = {                                                             \
        PyModuleDef_HEAD_INIT, #name, doc, 0, nullptr, slots, nullptr, nullptr, nullptr};         \
    return PyModuleDef_Init(&definition);                                                         \
  }
