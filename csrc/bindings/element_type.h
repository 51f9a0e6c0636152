// An array's dtype, as DLPack codes it, with the names that numpy and torch share.
#pragma once

#include <string>
#include <string_view>

#include "bindings/dlpack.h"

namespace kp {

struct ElementType {
  uint8_t code, bits;

  constexpr int64_t bytes() const { return bits / 8; }
  constexpr bool operator==(ElementType other) const {
    return code == other.code && bits == other.bits;
  }
  constexpr bool operator!=(ElementType other) const { return !(*this == other); }

  std::string name() const;

  // For ml_dtypes, which numpy knows only by name. Any other name is opaque.
  static ElementType extension(std::string_view name, uint8_t bits);
};

constexpr ElementType kFloat32{dlpack::kFloat, 32}, kFloat16{dlpack::kFloat, 16},
    kBfloat16{dlpack::kBfloat, 16}, kInt32{dlpack::kInt, 32}, kInt64{dlpack::kInt, 64},
    kUInt8{dlpack::kUInt, 8}, kBool{dlpack::kBool, 8}, kFloat8{dlpack::kFirstFloat8 + 3, 8};

}  // namespace kp
