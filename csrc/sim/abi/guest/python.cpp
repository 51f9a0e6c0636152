// Starts kernelproof/sim/guest in any Python that the simulator is preloaded into. Unlike a
// sitecustomize module, this holds whatever the program does to PYTHONPATH, and under `python -I`.
#include "sim/machine/python.h"

#include <dlfcn.h>

#include <cstdlib>
#include <cstring>

#include "sim/abi/common/runtime.h"

namespace kernelproof::sim::abi {
namespace {

// It leaves no name behind in the program's own module.
constexpr const char* kStartGuest = R"(exec("""
import importlib.util, os, sys
spec = importlib.util.spec_from_file_location("_kernelproof_guest", os.environ["KERNELPROOF_SIM_GUEST"])
guest = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(guest)
guest.start()
""", {}))";

// An interpreter that is embedded runs no program of its own.
bool is_the_moment(const char* event, void* values) {
  if (std::strncmp(event, "cpython.run_", 12) == 0) return true;
  return std::strcmp(event, "import") == 0 &&
         PyUnicode_CompareWithASCIIString(PyTuple_GetItem(values, 0), "torch") == 0;
}

int audit(const char* event, void* values, void*) {
  static bool started = false;
  if (started || !is_the_moment(event, values)) return 0;
  started = true;
  PyRun_SimpleStringFlags(kStartGuest, nullptr);
  return 0;
}

__attribute__((constructor)) void await_python() {
  if (PySys_AddAuditHook && std::getenv("KERNELPROOF_SIM_GUEST") && !Py_IsInitialized()) {
    PySys_AddAuditHook(audit, nullptr);
  }
}

}  // namespace

KP_EXPORT const char* kernelproof_sim_path() {
  Dl_info place;
  dladdr(reinterpret_cast<void*>(audit), &place);
  return place.dli_fname;
}

// For bindings that are newer than the simulator.
KP_EXPORT Status kernelproof_sim_unknown_call() { return lacking_call("that the bindings made"); }

// `describe` writes the line of Python that is making a call. Null takes it away again.
KP_EXPORT void kernelproof_sim_set_origin_finder(void (*describe)(char* text, size_t room)) {
  call([&](Runtime& cuda) { cuda.describe_origin = describe; });
}

}  // namespace kernelproof::sim::abi
