// Defines an xllm_* extension module.
#pragma once

#include <pybind11/pybind11.h>

#include "core/backend.h"

namespace kp {

const Backend& this_backend();

int execute_module(PyObject* module, void (*define)(pybind11::module_&));

}  // namespace kp

// In place of PYBIND11_MODULE, which caches a module by its name: a second back end's xllm_norm
// would come back as the first one's.
#define KP_MODULE(name, doc, variable)                                                            \
  static void define_module(pybind11::module_&);                                                  \
  extern "C" __attribute__((visibility("default"))) PyObject* PyInit_##name() {                   \
    int (*execute)(PyObject*) = [](PyObject* m) { return kp::execute_module(m, define_module); }; \
    static PyModuleDef_Slot slots[] = {{Py_mod_exec, reinterpret_cast<void*>(execute)}, {}};      \
    static PyModuleDef definition = {                                                             \
        PyModuleDef_HEAD_INIT, #name, doc, 0, nullptr, slots, nullptr, nullptr, nullptr};         \
    return PyModuleDef_Init(&definition);                                                         \
  }                                                                                               \
  static void define_module(pybind11::module_& variable)
