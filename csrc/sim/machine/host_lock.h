// The lock on a machine.
#pragma once

#include <mutex>

namespace kernelproof::sim {

// Its holder may run a stream's callback, which may need Python's interpreter lock. So a thread
// that has to wait here lets go of that one meanwhile.
class HostLock {
 public:
  void lock();
  void unlock() { mutex_.unlock(); }

 private:
  std::recursive_mutex mutex_;
};

}  // namespace kernelproof::sim
