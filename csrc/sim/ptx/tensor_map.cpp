#include "sim/ptx/tensor_map.h"

#include "sim/machine/text.h"

namespace kernelproof::sim::ptx {

uint32_t TensorMap::element_bytes() const {
  constexpr uint8_t kSizes[] = {1, 2, 4, 4, 8, 8, 2, 4, 4, 8, 2, 4, 4};
  return kSizes[element];
}

std::string TensorMap::flaw() const {
  if (last_axis >= kMostRank || element >= kElements || interleave > 2 || swizzle > 3 ||
      fills_with_nan > 1) {
    return "its rank, type, interleave, swizzle or fill is none that there is";
  }
  if (!address || address % 16) return "its address is null, or no multiple of 16";
  for (int axis = 0; axis <= last_axis; ++axis) {
    const auto along = [&](const char* what, uint64_t value, const char* rule) {
      return text({"its ", what, " along axis ", axis, " is ", value, ", and must be ", rule});
    };
    if (!sizes[axis]) return along("size", 0, "positive");
    if (box[axis] - 1 >= 256) return along("box", box[axis], "from 1 to 256");
    if (steps[axis] - 1 >= 8) return along("element stride", steps[axis], "from 1 to 8");
    if (axis && (strides[axis - 1] % 16 || strides[axis - 1] >> 40)) {
      return along("stride", strides[axis - 1], "a multiple of 16 bytes below 2^40");
    }
  }
  const uint32_t row = box[0] * element_bytes();
  if (!interleave && row % 16)
    return text({"a row of its box has ", row, " bytes, no multiple of 16"});
  if (!interleave && swizzle && row > swizzle_bytes()) {
    return text(
        {"a row of its box has ", row, " bytes, more than its swizzle's ", swizzle_bytes()});
  }
  return fills_with_nan && element < F16 ? "it fills integers with NaN" : "";
}

}  // namespace kernelproof::sim::ptx
