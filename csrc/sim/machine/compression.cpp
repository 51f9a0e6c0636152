#include "sim/machine/compression.h"

#include <dlfcn.h>

#include "sim/machine/bytes.h"

namespace kernelproof::sim {
namespace {

constexpr uint64_t kMostUnpackedBytes = 1 << 30;

// Loaded when needed, so that building the simulator takes no headers and running it no library.
template <class Function>
Function* function_of(const char* library, const char* name) {
  void* const loaded = dlopen(library, RTLD_LAZY);
  if (void* const function = loaded ? dlsym(loaded, name) : nullptr) {
    return reinterpret_cast<Function*>(function);
  }
  throw Error(Status::NotSupported, text({"the code is compressed, and this host has no ", library,
                                          ". Install it, or rebuild with `--compress-mode=none`"}));
}

}  // namespace

std::string decompressed(Compression method, std::string_view data, uint64_t bytes) {
  if (bytes > kMostUnpackedBytes) damaged("it claims to unpack to more than a gibibyte");
  std::string unpacked(bytes, '\0');
  const uint64_t made =
      method == Compression::Lz4
          ? function_of<int(const char*, char*, int, int)>("liblz4.so.1", "LZ4_decompress_safe")(
                data.data(), unpacked.data(), data.size(), bytes)
          : function_of<size_t(void*, size_t, const void*, size_t)>(
                "libzstd.so.1", "ZSTD_decompress")(unpacked.data(), bytes, data.data(),
                                                   data.size());
  if (made > bytes) damaged("it cannot be unpacked");
  unpacked.resize(made);
  return unpacked;
}

}  // namespace kernelproof::sim
