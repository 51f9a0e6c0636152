// The calls that the simulator makes into Python. They are null in a process that has none.
#pragma once

#include <sys/types.h>

#define KP_PYTHON extern "C" __attribute__((weak, visibility("default")))

KP_PYTHON int Py_IsInitialized();
KP_PYTHON int PyGILState_Check();
KP_PYTHON void* PyEval_SaveThread();
KP_PYTHON void PyEval_RestoreThread(void* state);
KP_PYTHON int PySys_AddAuditHook(int (*hook)(const char* event, void* values, void*), void* data);
KP_PYTHON int PyRun_SimpleStringFlags(const char* code, void* flags);
KP_PYTHON void* PyTuple_GetItem(void* tuple, ssize_t index);
KP_PYTHON int PyUnicode_CompareWithASCIIString(void* text, const char* other);
