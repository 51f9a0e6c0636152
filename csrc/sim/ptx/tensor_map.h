// What a tensor map's 128 bytes hold here. The hardware's own layout is not published.
#pragma once

#include <cstdint>
#include <string>

namespace kernelproof::sim::ptx {

// A kernel may start from zeros, and set each field with tensormap.replace.
struct TensorMap {
  static constexpr int kMostRank = 5, kBytes = 128, kAlignment = 64;
  // By the numbers of PTX, which are not the driver's.
  // clang-format off
  enum Element : uint8_t {
    U8, U16, U32, S32, U64, S64, F16, F32, F32Flushed, F64, BF16, TF32, TF32Flushed, kElements
  };
  // clang-format on

  uint64_t address;
  uint64_t unused;  // CUTLASS and Triton clear a bit of this word, for a fault of the driver
  uint64_t strides[kMostRank - 1];
  uint32_t sizes[kMostRank], box[kMostRank], steps[kMostRank];
  uint8_t last_axis, element, interleave, swizzle, fills_with_nan;
  uint8_t rest[15];

  uint32_t element_bytes() const;
  uint32_t swizzle_bytes() const { return 16u << swizzle; }
  // Which of the driver's rules it breaks. Empty if none.
  std::string flaw() const;
};
static_assert(sizeof(TensorMap) == TensorMap::kBytes);

// Exchanges the chunks of 16 bytes within rows of `width`, by the address's higher bits.
constexpr uint32_t swizzled(uint32_t address, uint32_t width, uint32_t first_row = 0) {
  return address ^ (((address >> 7) - first_row) & (width / 16 - 1)) << 4;
}

}  // namespace kernelproof::sim::ptx
