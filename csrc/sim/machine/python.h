// The calls that the simulator makes into Python. They are null in a process that has none.
#pragma once

#include <sys/types.h>

#include <string>

#define KP_PYTHON extern "C" __attribute__((weak, visibility("default")))

KP_PYTHON int Py_IsInitialized();
KP_PYTHON int PyGILState_Check();
KP_PYTHON void* PyEval_SaveThread();
KP_PYTHON void PyEval_RestoreThread(void* state);
KP_PYTHON int PySys_AddAuditHook(int (*hook)(const char* event, void* values, void*), void* data);
KP_PYTHON int PyRun_SimpleStringFlags(const char* code, void* flags);
KP_PYTHON void* PyTuple_GetItem(void* tuple, ssize_t index);
KP_PYTHON int PyUnicode_CompareWithASCIIString(void* text, const char* other);
KP_PYTHON const char* PyUnicode_AsUTF8(void* text);
KP_PYTHON void* PyObject_GetAttrString(void* object, const char* name);
KP_PYTHON void Py_DecRef(void* object);
KP_PYTHON int PyGC_Disable();  // since 3.10
KP_PYTHON int PyGC_Enable();
KP_PYTHON void PyErr_Fetch(void** type, void** value, void** traceback);
KP_PYTHON void PyErr_Restore(void* type, void* value, void* traceback);
KP_PYTHON int PyGILState_Ensure();
KP_PYTHON void PyGILState_Release(int before);
KP_PYTHON void* PyGILState_GetThisThreadState();
KP_PYTHON void* PyThreadState_GetFrame(void* state);
KP_PYTHON void* PyFrame_GetBack(void* frame);
KP_PYTHON void* PyFrame_GetCode(void* frame);
KP_PYTHON int PyFrame_GetLineNumber(void* frame);

namespace kernelproof::sim {

// The program's innermost one on this thread, as "file:line". Empty if the thread runs no Python.
std::string running_line_of_python();

}  // namespace kernelproof::sim
