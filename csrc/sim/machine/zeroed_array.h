// An array of zeros that costs host memory only where it is written, if it is large.
#pragma once

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>

#include "sim/machine/status.h"

namespace kernelproof::sim {

template <class T>
class ZeroedArray {
 public:
  explicit ZeroedArray(size_t count) : bytes_(count * sizeof(T)) {
    void* memory = mapped() ? mmap(nullptr, bytes_, PROT_READ | PROT_WRITE,
                                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)
                            : std::calloc(bytes_ + 1, 1);
    require(memory && memory != MAP_FAILED, Status::MemoryAllocation, "the host is out of memory");
    // A huge page would make one touched row cost two megabytes.
    if (mapped()) madvise(memory, bytes_, MADV_NOHUGEPAGE);
    items_ = static_cast<T*>(memory);
  }
  ZeroedArray(const ZeroedArray&) = delete;
  ZeroedArray& operator=(const ZeroedArray&) = delete;
  ~ZeroedArray() { mapped() ? void(munmap(items_, bytes_)) : std::free(items_); }

  T* data() const { return items_; }
  T& operator[](size_t index) const { return items_[index]; }

  void clear() {
    mapped() ? void(madvise(items_, bytes_, MADV_DONTNEED))
             : void(std::memset(static_cast<void*>(items_), 0, bytes_));
  }

 private:
  // Clearing memory that the heap has used before is far quicker than a fault for each page.
  bool mapped() const { return bytes_ >= 8 << 20; }

  size_t bytes_;
  T* items_;
};

}  // namespace kernelproof::sim
