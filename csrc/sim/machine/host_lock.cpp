#include "sim/machine/host_lock.h"

#include <chrono>
#include <thread>

#include "sim/machine/python.h"

namespace kernelproof::sim {
namespace {

template <class Wait>
void without_python(Wait wait) {
  const bool in_python = Py_IsInitialized && Py_IsInitialized() && PyGILState_Check();
  void* const state = in_python ? PyEval_SaveThread() : nullptr;
  wait();
  if (state) PyEval_RestoreThread(state);
}

}  // namespace

void HostLock::lock() {
  if (!mutex_.try_lock()) without_python([&] { mutex_.lock(); });
  ++depth_;
}

void HostLock::nap() {
  unlock();
  without_python([] { std::this_thread::sleep_for(std::chrono::milliseconds(10)); });
  lock();
}

}  // namespace kernelproof::sim
