// The bytes of a file that this process has loaded, as they are on disk.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <string_view>

namespace kernelproof::sim {

class MappedFile {
 public:
  // By the loader's name for it, which is empty for the program.
  explicit MappedFile(const char* name) {
    const int descriptor = open(*name ? name : "/proc/self/exe", O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return;
    const size_t size = lseek(descriptor, 0, SEEK_END);
    void* const start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    close(descriptor);
    if (start != MAP_FAILED) bytes_ = {static_cast<char*>(start), size};
  }
  MappedFile(const MappedFile&) = delete;
  ~MappedFile() {
    if (!bytes_.empty()) munmap(const_cast<char*>(bytes_.data()), bytes_.size());
  }

  // Empty if it cannot be read.
  std::string_view bytes() const { return bytes_; }

 private:
  std::string_view bytes_;
};

}  // namespace kernelproof::sim
