// The lock on a machine.
#pragma once

#include <mutex>

namespace kernelproof::sim {

// Its holder may run a stream's callback, which may need Python's interpreter lock. So a thread
// that has to wait here lets go of that one meanwhile.
class HostLock {
 public:
  void lock();
  void unlock() { --depth_, mutex_.unlock(); }
  // Lets other threads have it for a moment. Not for a thread that has locked it twice.
  void nap();
  bool can_nap() const { return depth_ == 1; }

 private:
  std::recursive_mutex mutex_;
  int depth_ = 0;
};

}  // namespace kernelproof::sim
