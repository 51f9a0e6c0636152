// Describing a tensor to the hardware that copies tiles of it.
#include <algorithm>

#include "sim/abi/common/twins.h"
#include "sim/abi/cuda/chip.h"
#include "sim/ptx/tensor_map.h"

namespace kernelproof::sim::abi {
namespace {

using ptx::TensorMap;

void deliver(TensorMap* to, const TensorMap& map) {
  require(nvidia_chip().generation >= 90, Status::NotSupported, "tensor maps need --chip h100");
  require(address_of(&out(to)) % TensorMap::kAlignment == 0, Status::InvalidValue,
          "the tensor map is not aligned to 64 bytes");
  if (const std::string flaw = map.flaw(); !flaw.empty()) {
    throw Error(Status::InvalidValue, "the tensor map is invalid: " + flaw);
  }
  *to = map;
}

uint8_t in_a_byte(unsigned value) { return std::min(value, 255u); }

Status encode_tiled(TensorMap* to, unsigned type, unsigned rank, void* address,
                    const uint64_t* sizes, const uint64_t* strides, const uint32_t* box,
                    const uint32_t* steps, unsigned interleave, unsigned swizzle, unsigned,
                    unsigned fill) {
  return call([&](Runtime&) {
    constexpr uint8_t kFromEighth[] = {TensorMap::F64, TensorMap::BF16, TensorMap::F32Flushed};
    TensorMap map{address_of(address)};
    map.last_axis = in_a_byte(rank - 1), map.interleave = in_a_byte(interleave);
    map.element = type - 8 < 3 ? kFromEighth[type - 8] : in_a_byte(type);
    map.swizzle = in_a_byte(swizzle), map.fills_with_nan = in_a_byte(fill);
    for (unsigned axis = 0; axis < std::min<unsigned>(rank, TensorMap::kMostRank); ++axis) {
      require(given(sizes + axis) <= 1ull << 32, Status::InvalidValue, "a size is beyond 2^32");
      map.sizes[axis] = std::min<uint64_t>(sizes[axis], UINT32_MAX);
      map.box[axis] = given(box + axis), map.steps[axis] = given(steps + axis);
      if (axis) map.strides[axis - 1] = given(strides + axis - 1);
    }
    deliver(to, map);
  });
}

Status replace_address(TensorMap* to, void* address) {
  return call([&](Runtime&) {
    TensorMap map = given(to);
    map.address = address_of(address);
    deliver(to, map);
  });
}

}  // namespace

KP_DRIVER(encode_tiled, cuTensorMapEncodeTiled);
KP_DRIVER(replace_address, cuTensorMapReplaceAddress);

}  // namespace kernelproof::sim::abi
