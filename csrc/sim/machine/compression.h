// Unpacking device code, with the host's own libraries.
#pragma once

#include <cstdint>
#include <string>

namespace kernelproof::sim {

enum class Compression { Lz4, Zstandard };

// Throws if the host lacks the library, or the data does not give `bytes`.
std::string decompressed(Compression method, std::string_view data, uint64_t bytes);

}  // namespace kernelproof::sim
