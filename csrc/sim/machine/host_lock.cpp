#include "sim/machine/host_lock.h"

#include "sim/machine/python.h"

namespace kernelproof::sim {

void HostLock::lock() {
  if (mutex_.try_lock()) return;
  const bool in_python = Py_IsInitialized && Py_IsInitialized() && PyGILState_Check();
  void* const state = in_python ? PyEval_SaveThread() : nullptr;
  mutex_.lock();
  if (state) PyEval_RestoreThread(state);
}

}  // namespace kernelproof::sim
