#include "sim/machine/python.h"

#include <cstdlib>
#include <filesystem>
#include <utility>

#include "sim/machine/text.h"

namespace kernelproof::sim {
namespace {

// Whether the file is installed, generated or our own, rather than a part of the program.
bool is_library(std::string_view path) {
  static const char* const guest = std::getenv("KERNELPROOF_SIM_GUEST");
  static const std::string& ours =
      *new std::string((std::filesystem::path(guest ? guest : "") / "../../..").lexically_normal());
  return path.substr(0, 7) == "<frozen" || path.find("-packages/") != path.npos ||
         path.find("/lib/python3") != path.npos || (guest && path.substr(0, ours.size()) == ours);
}

std::string file_of(void* frame) {
  void* const code = PyFrame_GetCode(frame);
  void* const name = PyObject_GetAttrString(code, "co_filename");
  const char* const letters = name ? PyUnicode_AsUTF8(name) : nullptr;
  const std::string file = letters ? letters : "";
  Py_DecRef(name), Py_DecRef(code);
  return file;
}

}  // namespace

// The thread may be anywhere in code that counts on the interpreter to stand still. So this runs no
// Python, and no collection of garbage, which might.
std::string running_line_of_python() {
  if (!PyGC_Disable || !Py_IsInitialized() || !PyGILState_GetThisThreadState()) return "";
  const int lock = PyGILState_Ensure(), collects = PyGC_Disable();
  void *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  std::string line;
  for (void* frame = PyThreadState_GetFrame(PyGILState_GetThisThreadState()); frame;) {
    const std::string file = file_of(frame);
    const bool is_own = !is_library(file);
    if (is_own || line.empty()) line = text({file, ":", PyFrame_GetLineNumber(frame)});
    Py_DecRef(std::exchange(frame, is_own ? nullptr : PyFrame_GetBack(frame)));
  }
  PyErr_Restore(type, value, traceback);
  if (collects) PyGC_Enable();
  PyGILState_Release(lock);
  return line;
}

}  // namespace kernelproof::sim
