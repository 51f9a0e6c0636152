// Device memory: apart from the host's, poisoned when new, and checked at every use.
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "acl_standin/runtime.h"

namespace kp::acl {
namespace {

constexpr size_t kDeviceBytes = size_t{32} << 30;
constexpr size_t kGapBytes = 4096;
constexpr size_t kPoisonBytes = 8 << 20;
constexpr int kPoison = 0xFF;  // NaN in every float type

// `file` is -1 for zeros.
char* map(size_t size, int protection, char* at = nullptr, int file = -1) {
  const int flags = MAP_NORESERVE | (at ? MAP_FIXED : 0) | (file < 0 ? MAP_ANONYMOUS : 0);
  void* const memory = mmap(at, size, protection, MAP_PRIVATE | flags, file, 0);
  require(memory != MAP_FAILED, ACL_ERROR_RT_MEMORY_ALLOCATION,
          "the host has no room for " + std::to_string(size) + " bytes");
  return static_cast<char*>(memory);
}

// A large pool is mostly never touched, so its pieces share one file's pages until they are.
char* poisoned(size_t size) {
  char* const bytes = map(size, PROT_READ | PROT_WRITE);
  if (size <= kPoisonBytes) return static_cast<char*>(std::memset(bytes, kPoison, size));
  static const int file = [] {
    const int made = memfd_create("poison", MFD_CLOEXEC);
    const std::string contents(kPoisonBytes, static_cast<char>(kPoison));
    require(write(made, contents.data(), kPoisonBytes) == kPoisonBytes,
            ACL_ERROR_RT_MEMORY_ALLOCATION, "the host has no room for a file in memory");
    return made;
  }();
  for (size_t done = 0; done < size; done += kPoisonBytes) {
    map(std::min(kPoisonBytes, size - done), PROT_READ | PROT_WRITE, bytes + done, file);
  }
  return bytes;
}

// The allocation that holds an address, or null.
const std::pair<const char* const, Block>* block_at(const void* address) {
  const auto& blocks = runtime().blocks;
  auto after = blocks.upper_bound(static_cast<const char*>(address));
  if (after == blocks.begin()) return nullptr;
  const auto& found = *--after;
  return address < found.first + found.second.size ? &found : nullptr;
}

size_t bytes_in_use(int device) {
  size_t total = 0;
  for (const auto& [address, block] : runtime().blocks) {
    total += block.device == device ? block.size : 0;
  }
  return total;
}

char* one_end(const void* address, size_t size, bool on_device, const std::string& what) {
  require(address, ACL_ERROR_INVALID_PARAM, what + " is null");
  if (on_device) return device_bytes(address, size, ACL_ERROR_RT_PARAM_INVALID, what);
  require(!block_at(address), ACL_ERROR_RT_PARAM_INVALID,
          what + " is device memory, and the kind of copy says that it is the host's");
  return static_cast<char*>(const_cast<void*>(address));
}

}  // namespace

char* device_bytes(const void* address, size_t size, int code, const std::string& what) {
  const auto* const found = block_at(address);
  require(found, code, what + " is not device memory, or has been freed");
  const auto& [start, block] = *found;
  const size_t offset = static_cast<const char*>(address) - start;
  require(block.device == current_device(), code, what + " is on another device");
  require(size <= block.size - offset, code, what + " runs past the end of its allocation");
  return block.bytes + offset;
}

}  // namespace kp::acl

using namespace kp::acl;

aclError aclrtMalloc(void** devPtr, size_t size, aclrtMemMallocPolicy) {
  return entry(__func__, [&] {
    const int device = current_device();
    require(devPtr && size > 0, ACL_ERROR_INVALID_PARAM, "devPtr is null or the size is 0");
    require(size <= kDeviceBytes - bytes_in_use(device), ACL_ERROR_RT_MEMORY_ALLOCATION,
            "the device's 32 GiB have no room for " + std::to_string(size) + " bytes");

    // The addresses stay reserved for good, so a stale pointer never finds a newer allocation.
    char* const address = map(size + kGapBytes, PROT_NONE);
    runtime().blocks[address] = {device, size, poisoned(size)};
    *devPtr = address;
  });
}

aclError aclrtFree(void* devPtr) {
  return entry(__func__, [&] {
    const auto found = runtime().blocks.find(static_cast<const char*>(devPtr));
    require(found != runtime().blocks.end(), ACL_ERROR_RT_PARAM_INVALID,
            "the address did not come from aclrtMalloc, or is already freed");
    require(runtime().devices_in_use.count(found->second.device), ACL_ERROR_RT_CONTEXT_NULL,
            "its device has been reset");
    munmap(found->second.bytes, found->second.size);
    runtime().blocks.erase(found);
  });
}

aclError aclrtMemset(void* devPtr, size_t maxCount, int32_t value, size_t count) {
  return entry(__func__, [&] {
    require(count <= maxCount, ACL_ERROR_INVALID_PARAM, "count is more than maxCount");
    std::memset(one_end(devPtr, maxCount, true, "devPtr"), value, count);
  });
}

// As on a device, it does not wait for any stream.
aclError aclrtMemcpy(void* dst, size_t destMax, const void* src, size_t count,
                     aclrtMemcpyKind kind) {
  return entry(__func__, [&] {
    current_device();
    require(kind <= ACL_MEMCPY_DEVICE_TO_DEVICE, ACL_ERROR_INVALID_PARAM, "the kind is unknown");
    require(count <= destMax, ACL_ERROR_INVALID_PARAM, "count is more than destMax");
    const bool both = kind == ACL_MEMCPY_DEVICE_TO_DEVICE;
    char* const to = one_end(dst, destMax, both || kind == ACL_MEMCPY_HOST_TO_DEVICE, "dst");
    const char* const from = one_end(src, count, both || kind == ACL_MEMCPY_DEVICE_TO_HOST, "src");
    // Huge pages fill faster than a file's are copied.
    if (kind == ACL_MEMCPY_HOST_TO_DEVICE && count > kPoisonBytes &&
        count == block_at(dst)->second.size) {
      madvise(map(count, PROT_READ | PROT_WRITE, to), count, MADV_HUGEPAGE);
    }
    std::memmove(to, from, count);
  });
}
